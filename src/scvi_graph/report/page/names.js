// Typing names, and saving them as the file that `scvi-graph name` takes.

let hasUnsavedNames = false;

function setNames(pairs) {
  for (const [cluster, name] of pairs) {
    typedNames[cluster] = name;
    for (const field of document.querySelectorAll(`input[data-cluster="${cluster}"]`)) field.value = name;
  }
  hasUnsavedNames = true;
  announce("renamed");
}

function nameField(cluster) {
  const field = element("input", { value: typedNames[cluster], placeholder: "Type a name", ariaLabel: "Name" });
  field.dataset.cluster = cluster;
  return field;
}

function saveNames() {
  const converted = new RegExp(data.converted, "i");
  const field = (text) => `"${converted.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
  const lines = data.clusters.map(({ cluster }, at) => `${field(cluster)},${field(typedNames[at].trim())}\n`);
  const file = new Blob(["\ufeffcluster,name\n", ...lines], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "names.csv" }).click();
  hasUnsavedNames = false;
}

function connectNames() {
  document.addEventListener("change", ({ target }) => {
    if (target.matches("input[data-cluster]")) setNames([[Number(target.dataset.cluster), target.value]]);
  });
  byId("save-names").onclick = saveNames;
  byId("accept-names")?.addEventListener("click", () => {
    setNames(data.clusters.map(({ proposals }, cluster) => [cluster, typedNames[cluster] || proposals[0].name]));
  });
  window.addEventListener("beforeunload", (event) => hasUnsavedNames && event.preventDefault());
}
