// The tree, with a row for each cluster however many there are. Its box scrolls.

const ROW_HEIGHT = 20;

async function showTree() {
  if (!data.tree) return;
  const { rows, steps, children, splits } = data.tree;
  const [plot, nLeaves, depth] = [byId("tree"), data.clusters.length, steps.at(-1)];
  let selected = null;

  const branches = children.flatMap(([first, second], split) => {
    const step = steps[nLeaves + split];
    return [[steps[first], rows[first]], [step, rows[first]], [step, rows[second]], [steps[second], rows[second]], [null, null]];
  });
  const evidence = ({ accuracy, left_genes, right_genes }) => {
    const genes = [left_genes, right_genes].map((side) => plain(side.slice(0, 3).join(", ")) || "–").join(" | ");
    return accuracy === null ? genes : `${percent(accuracy)} told apart: ${genes}`;
  };

  function draw() {
    const lines = { x: branches.map(([step]) => step), y: branches.map(([, row]) => row), mode: "lines", hoverinfo: "skip" };
    const leaves = {
      x: steps.slice(0, nLeaves),
      y: rows.slice(0, nLeaves),
      mode: "markers+text",
      text: data.clusters.map(({ n_cells }, cluster) => ` ${plain(shownName(cluster), 28)} (${whole(n_cells)})`),
      hovertext: data.clusters.map(({ markers }) => plain(markers.slice(0, 5).map(({ gene }) => gene).join(", "))),
      textposition: "middle right",
      hoverinfo: "text",
      cliponaxis: false,
      marker: { color: data.clusters.map(({ color }) => color), size: data.clusters.map((_, at) => (at === selected ? 18 : 12)), opacity: 1 },
    };
    const joins = {
      x: steps.slice(nLeaves),
      y: rows.slice(nLeaves),
      mode: "markers",
      text: splits.map(evidence),
      hoverinfo: "text",
      marker: {
        symbol: "square",
        size: 9,
        color: splits.map(({ accuracy }) => accuracy ?? 0.5),
        colorscale: [[0, "#ffffff"], [0.6, "#c5d6e8"], [1, INK]],
        cmin: 0.5,
        cmax: 1,
        line: { color: INK, width: 1 },
      },
    };
    return Plotly.react(plot, [{ ...lines, line: { color: "#77828f", width: 1.2 } }, leaves, joins], {
      xaxis: { visible: false, fixedrange: true, range: [1.03 * depth, -0.5 * depth] },
      yaxis: { visible: false, fixedrange: true, range: [nLeaves - 0.3, -0.7] },
      showlegend: false,
      font: FONT,
      margin: { l: 5, r: 5, t: 5, b: 5 },
      hovermode: "closest",
    }, PLOT_OPTIONS);
  }

  plot.style.height = `${ROW_HEIGHT * (nLeaves + 1)}px`;
  await draw();
  // By position and not by dot, so that a click on a cluster's name counts too.
  plot.addEventListener("click", ({ clientX, clientY }) => {
    const box = plot.querySelector(".nsewdrag").getBoundingClientRect();
    const [[left, right], [bottom, top]] = [plot.layout.xaxis.range, plot.layout.yaxis.range];
    const across = (step) => box.left + (box.width * (step - left)) / (right - left) - clientX;
    const down = (row) => box.top + (box.height * (row - top)) / (bottom - top) - clientY;
    const distances = rows.map((row, node) => Math.hypot(node < nLeaves ? Math.max(across(0), 0) : across(steps[node]), down(row)));
    const node = distances.indexOf(Math.min(...distances));
    announce(...(node < nLeaves ? ["cluster", node] : ["split", node - nLeaves]));
  });
  upon("renamed", draw);
  upon("cluster", (cluster) => {
    selected = cluster;
    draw();
  });
  offerDownloads(plot);
}
