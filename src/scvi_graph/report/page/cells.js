// The UMAP, and what colours it.

const MOST_VECTOR_DOTS = 3000; // More are drawn with WebGL, where the browser has it.
const MOST_DOTS_WITHOUT_WEBGL = 10000;
const MOST_LABELS = 60;
const SCALE = [[0, "#e3e3e3"], [0.35, "#f2b45c"], [0.7, "#c9402f"], [1, "#4a0c3b"]];

const median = (values) => Float32Array.from(values).sort()[values.length >> 1];

async function showCells() {
  const { cells } = data;
  const [plot, chooser, search] = ["umap", "color", "search"].map(byId);
  const [x, y] = await Promise.all([cells.x, cells.y].map((text) => unpack(text, Float32Array)));
  const clusterCodes = await unpack(cells.groupings[0].codes, Int32Array);
  const hasWebGL = x.length > MOST_VECTOR_DOTS && Boolean(element("canvas").getContext("webgl"));
  const drawable = (rows) => Array.from(hasWebGL ? rows : rows.slice(0, MOST_DOTS_WITHOUT_WEBGL));
  const everyCell = drawable([...x.keys()]);
  const measured = drawable(await unpack(cells.measured, Int32Array));
  const choices = [...cells.groupings, ...cells.numbers];
  let [coloring, selected, drawnRows, pending] = [choices[0], null, everyCell, Promise.resolve()];

  async function byGroup({ title, names, colors, codes: packed, isLevel }) {
    const codes = await unpack(packed, Int32Array);
    const isCluster = title === "cluster";
    const labels = names.map((name, code) => plain(isCluster ? shownName(code) : name));
    const members = Map.groupBy(everyCell, (row) => codes[row]);
    const present = [...names.keys()].filter((code) => members.has(code));
    const listed = present.length <= MOST_LABELS ? present : present.filter((code) => isCluster && code === selected);
    const label = (code) => ({
      x: median(members.get(code).map((row) => x[row])),
      y: median(members.get(code).map((row) => y[row])),
      text: labels[code],
      showarrow: false,
      bgcolor: "rgba(255, 255, 255, 0.8)",
    });
    const key = (code) => ({ x: [null], y: [null], mode: "markers", name: labels[code], marker: { color: colors[code], size: 9 } });
    const isFaded = (code) => code < 0 || (isCluster && selected !== null && code !== selected);
    return {
      rows: everyCell,
      marker: { color: everyCell.map((row) => (isFaded(codes[row]) ? GREY : colors[codes[row]])) },
      text: everyCell.map((row) => labels[codes[row]] ?? (isLevel ? "marked" : "missing")),
      annotations: isLevel ? listed.map(label) : [],
      legend: isLevel ? [] : listed.map(key),
    };
  }

  /** High values are drawn last, and the top percent does not stretch the scale. */
  function byValue(rows, values, unit, quantile) {
    const order = [...rows.keys()].sort((a, b) => values[a] - values[b]);
    const color = order.map((at) => values[at]);
    const colorbar = { title: { text: unit, side: "right" }, thickness: 12, len: 0.6 };
    const range = { cmin: color[0], cmax: color[Math.ceil(quantile * (color.length - 1))] };
    const sorted = order.map((at) => rows[at]);
    const text = sorted.map((row) => (clusterCodes[row] < 0 ? "marked" : plain(shownName(clusterCodes[row]))));
    return { rows: sorted, marker: { color, colorscale: SCALE, colorbar, ...range }, text };
  }

  async function paint(choice) {
    if (choice.codes) return byGroup(choice);
    if (choice.values) return byValue(everyCell, await unpack(choice.values, Float32Array), "", 0.99);
    const levels = await unpack(choice.levels, Uint8Array);
    return byValue(measured, Array.from(levels, (level) => level * choice.step), choice.unit, 1);
  }

  async function drawNow() {
    const choice = coloring;
    const { rows, marker, text, annotations = [], legend = [] } = await paint(choice);
    const size = Math.min(9, Math.max(2.5, 260 / Math.sqrt(rows.length)));
    const places = { x: rows.map((row) => x[row]), y: rows.map((row) => y[row]) };
    const type = hasWebGL ? "scattergl" : "scatter";
    const dots = { type, mode: "markers", ...places, marker: { ...marker, size }, text, hoverinfo: "text", showlegend: false };
    const axis = (title) => ({ title: { text: title }, showgrid: false, zeroline: false, showticklabels: false });
    drawnRows = rows;
    await Plotly.react(plot, [dots, ...legend], {
      title: { text: plain(choice.title) },
      xaxis: axis("UMAP 1"),
      yaxis: { ...axis("UMAP 2"), scaleanchor: "x" },
      annotations,
      showlegend: legend.length > 0,
      legend: { itemclick: false, itemdoubleclick: false },
      font: FONT,
      margin: { l: 30, r: 10, t: 40, b: 30 },
      hovermode: "closest",
      uirevision: "the zoom outlasts a new colouring",
    }, { ...PLOT_OPTIONS, scrollZoom: true });
    const isSample = rows.length < cells.nDrawable;
    byId("drawn").textContent = isSample ? `${whole(rows.length)} of the ${whole(cells.nDrawable)} cells are drawn.` : "";
    plot.dataset.shows = choice.title;
  }

  const draw = () => (pending = pending.then(drawNow));

  function choose(choice) {
    coloring = choice;
    chooser.selectedIndex = choices.indexOf(choice);
    search.value = choice.levels ? choice.title : "";
    byId("not-found").hidden = true;
    draw();
  }

  function find(title) {
    const alike = cells.features.filter((feature) => feature.title.toLowerCase() === title.trim().toLowerCase());
    const feature = alike.find((candidate) => candidate.title === title) ?? alike[0];
    if (feature || !title.trim()) choose(feature ?? choices[0]);
    else byId("not-found").hidden = false;
  }

  chooser.append(...choices.map(({ title }) => new Option(title)));
  chooser.onchange = () => choose(choices[chooser.selectedIndex]);
  byId("features").append(...cells.features.map(({ title }) => new Option("", title)));
  search.onchange = () => find(search.value);
  byId("reset").onclick = () => {
    selected = null;
    Plotly.relayout(plot, { "xaxis.autorange": true, "yaxis.autorange": true });
    draw();
  };
  upon("feature", (title) => {
    find(title);
    plot.scrollIntoView({ block: "nearest" });
  });
  upon("renamed", draw);
  upon("cluster", (cluster) => {
    selected = cluster;
    if (coloring === choices[0]) draw();
  });
  await draw();
  plot.on("plotly_click", ({ points }) => {
    const cluster = clusterCodes[drawnRows[points[0].pointIndex]];
    if (cluster >= 0) announce("cluster", cluster);
  });
  offerDownloads(plot);
}
