for (const figure of document.querySelectorAll("figure:has(img)")) {
  figure.querySelector("a").href = figure.querySelector("img").src;
}
connectPanel();
connectNames();
await Promise.all([showCells(), showTree()]);
document.body.dataset.ready = "";
