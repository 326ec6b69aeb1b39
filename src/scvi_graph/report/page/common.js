// What the scripts share. They are joined into one module. Users' text reaches the page only through `element` and `plain`.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const INK = "#35618f";
const GREY = "#d9d9d9";
const FONT = { family: "Helvetica, Arial, sans-serif", size: 12, color: "#1d2733" };
const PLOT_OPTIONS = { displaylogo: false, displayModeBar: false, responsive: true };

/** The parts of the page tell each other of "cluster", "split", "feature" and "renamed" through these. */
const events = new EventTarget();
const announce = (kind, detail) => events.dispatchEvent(new CustomEvent(kind, { detail }));
const upon = (kind, react) => events.addEventListener(kind, (event) => react(event.detail));

/** The name typed for each cluster, or "". */
const typedNames = data.clusters.map(() => "");
const shownName = (cluster) => typedNames[cluster].trim() || data.clusters[cluster].cluster;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Plotly reads tags and entities in any text. */
function plain(text, longest = 48) {
  const short = text.length > longest ? `${text.slice(0, longest - 1)}…` : text;
  return short.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

const whole = (value) => value.toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`;

async function unpack(text, ArrayType) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new ArrayType(await new Response(stream).arrayBuffer());
}

function offerDownloads(plot) {
  for (const button of document.querySelectorAll(`button[data-plot="${plot.id}"]`)) {
    const { format } = button.dataset;
    const scale = format === "png" ? Math.min(4, 16000 / plot.clientHeight) : 1; // A canvas cannot be much taller.
    const size = () => ({ width: plot.clientWidth, height: plot.clientHeight });
    button.onclick = () => Plotly.downloadImage(plot, { format, scale, filename: plot.id, ...size() });
  }
}
