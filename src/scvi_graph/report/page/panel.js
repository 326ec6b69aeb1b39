// The panel that tells of the cluster or split that was clicked.

const MOST_NAMED = 6;

const geneButton = (gene) => element("button", { className: "link", onclick: () => announce("feature", gene) }, gene);
const geneList = (genes) => (genes.length ? genes.flatMap((gene, at) => [at ? ", " : "", geneButton(gene)]) : ["no gene"]);
const paragraph = (...children) => element("p", {}, ...children);
const section = (title, ...children) => element("section", {}, element("h4", {}, title), ...children);
const rate = (fdr) => (fdr === null ? "n/a" : fdr < 1e-15 ? "< 1e-15" : fdr.toPrecision(2));

/** A section with a table, or nothing if there are no rows. `columns` maps each heading to what a row shows there. */
function tableSection(title, rows, columns) {
  if (!rows?.length) return "";
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell, at) => element(tag, { className: at ? "number" : "" }, cell)));
  const body = rows.map((row) => line("td", Object.values(columns).map((show) => show(row))));
  return section(title, element("table", {}, line("th", Object.keys(columns)), ...body));
}

function sideName(clusters) {
  const rest = clusters.length - MOST_NAMED;
  return clusters.slice(0, MOST_NAMED).join(", ") + (rest > 0 ? ` and ${rest} more` : "");
}

function splitEvidence({ left, right, left_genes, right_genes, accuracy, separation }) {
  const told = accuracy === null ? "" : `Held-out cells are told apart ${percent(accuracy)} of the time; chance is 50%. `;
  return [
    paragraph(told, separation === null ? "" : `The separation is ${separation.toFixed(2)}.`),
    paragraph(`Higher in ${sideName(left)}: `, ...geneList(left_genes)),
    paragraph(`Higher in ${sideName(right)}: `, ...geneList(right_genes)),
  ];
}

function siblingSection(name) {
  const isAlone = (side) => side.length === 1 && side[0] === name;
  const split = data.tree?.splits.find(({ left, right }) => isAlone(left) || isAlone(right));
  if (!split) return "";
  return section(`Against its sibling, ${sideName(isAlone(split.left) ? split.right : split.left)}`, ...splitEvidence(split));
}

function proposalSection({ name, evidence }, cluster) {
  const accept = element("button", { onclick: () => setNames([[cluster, name]]) }, "Use this name");
  return section("Proposed name", name ? paragraph(element("strong", {}, name), " ", accept) : "", paragraph(evidence));
}

function sizeSection({ condition, reference, share_condition, share_reference, fdr }) {
  const shares = `${percent(share_condition)} of a sample in ${condition}, and ${percent(share_reference)} in ${reference}`;
  return section("Size between the conditions", paragraph(`${shares} (FDR ${rate(fdr)}).`));
}

function clusterPanel(index) {
  const cluster = data.clusters[index];
  const gene = (row) => geneButton(row.gene);
  const fold = (row) => row.log2_fold_change.toFixed(1);
  const markerColumns = { "log2 fold": fold, "In it": (row) => percent(row.pct_in), Elsewhere: (row) => percent(row.pct_out) };
  return [
    element("h3", {}, `Cluster ${cluster.cluster}`),
    paragraph(`${whole(cluster.n_cells)} cells, ${percent(cluster.fraction)} of all.`),
    ...cluster.cautions.map((text) => element("p", { className: "caution" }, text)),
    nameField(index),
    ...(cluster.proposals ?? []).map((proposal) => proposalSection(proposal, index)),
    tableSection("Markers", cluster.markers, { Gene: gene, ...markerColumns }),
    tableSection("Antibodies", cluster.antibodies, { Antibody: gene, ...markerColumns }),
    siblingSection(cluster.cluster),
    tableSection("Largest samples", cluster.samples, {
      Sample: (row) => String(row.sample),
      Cells: (row) => whole(row.n_cells),
      "Of cluster": (row) => percent(row.of_cluster),
      "Of sample": (row) => percent(row.of_sample),
    }),
    ...(cluster.changed_sizes ?? []).map(sizeSection),
    tableSection("Genes between the conditions", cluster.changed_genes, { Gene: gene, "log2 fold": fold, FDR: (row) => rate(row.fdr) }),
  ];
}

function connectPanel() {
  const show = (children) => byId("panel").replaceChildren(...children);
  upon("cluster", (index) => show(clusterPanel(index)));
  upon("split", (index) => show([element("h3", {}, "A split"), ...splitEvidence(data.tree.splits[index])]));
  for (const button of document.querySelectorAll("button[data-cluster]")) {
    button.onclick = () => announce("cluster", Number(button.dataset.cluster));
  }
}
