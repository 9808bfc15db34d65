"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3294", "#8c510a", "#000"];
const SVG = "http://www.w3.org/2000/svg";
const byId = (id) => document.getElementById(id);
const labelOf = (egg) => egg.chosen || egg.call;
const colourOf = (label) => (label ? COLOURS[data.classes.indexOf(label) % COLOURS.length] : "#c5cbd3");
const gallery = [...data.eggs].sort((a, b) => a.probability - b.probability);
let brush = null; // the class that a click gives, if one is pressed
let unsaved = false;

function add(parent, tag, attributes = {}, text = "") {
  const inSvg = ["svg", "image", "circle"].includes(tag);
  const element = inSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Labels outlive a reload where the browser lets a local file store them.
function remember() {
  try {
    localStorage.setItem(data.key, JSON.stringify({ classes: data.classes, chosen: data.eggs.map((egg) => egg.chosen) }));
  } catch {}
}

function recall() {
  try {
    const kept = JSON.parse(localStorage.getItem(data.key));
    kept.chosen.forEach((label, n) => (data.eggs[n].chosen = label));
    data.classes = kept.classes;
  } catch {}
}

function showEgg(egg) {
  const label = labelOf(egg);
  egg.button.style.borderColor = egg.circle.style.stroke = colourOf(label);
  egg.button.classList.toggle("chosen", Boolean(egg.chosen));
  egg.caption.textContent = egg.chosen || (label ? `${label} ${Math.round(100 * egg.probability)} %` : "no label");
}

function setLabel(egg, label) {
  egg.chosen = label;
  unsaved = true;
  remember();
  showEgg(egg);
  showPlate();
}

function onClick(egg) {
  setLabel(egg, brush ?? data.classes[(data.classes.indexOf(labelOf(egg)) + 1) % data.classes.length]);
}

function onKey(event, position) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const label = event.key === "0" ? "" : data.classes[event.key - 1];
  if (label !== undefined) setLabel(gallery[position], label);
  const step = label ? 1 : { ArrowRight: 1, ArrowLeft: -1 }[event.key];
  gallery[position + step]?.button.focus();
}

function showClasses() {
  byId("classes").replaceChildren();
  byId("measure").replaceChildren();
  data.classes.forEach((name, n) => {
    const button = add(byId("classes"), "button", { "aria-pressed": brush === name, title: "Make clicks give this class" }, `${n + 1} ${name}`);
    button.style.borderColor = colourOf(name);
    button.onclick = () => {
      brush = brush === name ? null : name;
      showClasses();
    };
    add(byId("measure"), "option", { value: n }, `% ${name}`);
  });
  add(byId("measure"), "option", { value: -1 }, "eggs");
  if (!data.scored) byId("measure").value = -1;
  showPlate();
}

function showPlate() {
  const wanted = data.classes[byId("measure").value];
  const wells = new Map();
  // Images with no well fill a grid in the order of their names.
  const named = data.images.some((image) => image.well);
  const placeOf = (image, n) => (named ? image.well && [image.well.charCodeAt(0) - 65, image.well.slice(1) - 1] : [Math.floor(n / 12), n % 12]);
  data.images.forEach((image, n) => {
    const place = placeOf(image, n);
    if (!place) return;
    if (!wells.has(`${place}`)) wells.set(`${place}`, { place, first: n, row: image.row, eggs: [] });
    if (wells.get(`${place}`).row === image.row) wells.get(`${place}`).eggs.push(...image.eggs);
  });
  const all = [...wells.values()];
  const most = Math.max(1, ...all.map((well) => well.eggs.length));
  const [rows, columns] = [named ? 8 : 1, 12].map((least, axis) => Math.max(least, ...all.map((well) => well.place[axis] + 1)));
  byId("plate").replaceChildren();
  for (let row = named ? -1 : 0; row < rows; row++) {
    const line = add(byId("plate"), "tr");
    if (named) add(line, "th", {}, row < 0 ? "" : String.fromCharCode(65 + row));
    for (let column = 0; column < columns; column++) {
      const cell = add(line, row < 0 ? "th" : "td", {}, row < 0 ? column + 1 : "");
      const well = wells.get(`${row},${column}`);
      if (!well) continue;
      const count = well.eggs.length;
      const share = wanted ? well.eggs.filter((egg) => labelOf(egg) === wanted).length / count : count / most;
      const text = !wanted ? count : count ? Math.round(100 * share) : "–";
      add(cell, "a", { href: `#image-${well.first}`, title: `${data.images[well.first].name}: ${count} eggs` }, text);
      if (count) cell.style.background = `hsl(205 70% ${92 - 60 * share}%)`;
      if (share > 0.6) cell.style.color = "#fff";
    }
  }
  byId("status").textContent = `${data.eggs.filter((egg) => egg.chosen).length} of ${data.eggs.length} labelled by you`;
}

function save() {
  // An apostrophe keeps a spreadsheet from running text as a formula; zfjax takes it off again.
  const cell = (text) => `"${text.replace(/^('*[=+\-@\t\r])/, "'$1").replaceAll('"', '""')}"`;
  const lines = data.eggs.map((egg) => {
    const source = egg.chosen ? "user" : egg.call ? "model" : "";
    return [cell(data.images[egg.image].path), egg.x, egg.y, egg.radius, cell(labelOf(egg)), source].join(",");
  });
  const file = new Blob([["image,x,y,radius,label,source", ...lines, ""].join("\n")], { type: "text/csv" });
  add(document.createDocumentFragment(), "a", { href: URL.createObjectURL(file), download: "labels.csv" }).click();
  unsaved = false;
}

recall();
data.images.forEach((image, n) => {
  const figure = add(byId("images"), "figure", { id: `image-${n}` });
  image.eggs = [];
  image.svg = add(figure, "svg", { viewBox: `-0.5 -0.5 ${image.width} ${image.height}` });
  add(image.svg, "image", { href: image.picture, x: -0.5, y: -0.5, width: image.width, height: image.height });
  add(figure, "figcaption", {}, image.well ? `${image.well}: ${image.name}` : image.name);
});
gallery.forEach((egg, position) => {
  const image = data.images[egg.image];
  image.eggs.push(egg);
  egg.circle = add(image.svg, "circle", { cx: egg.x, cy: egg.y, r: egg.radius });
  egg.button = add(byId("gallery"), "button", { class: "egg", title: image.name });
  add(egg.button, "img", { src: egg.picture, alt: "", loading: "lazy" });
  egg.caption = add(egg.button, "span");
  egg.button.onclick = () => {
    egg.button.focus();
    onClick(egg);
  };
  egg.circle.onclick = () => onClick(egg);
  egg.button.onkeydown = (event) => onKey(event, position);
  showEgg(egg);
});
byId("add-class").onclick = () => {
  const name = byId("new-class").value.trim();
  if (name && !data.classes.includes(name)) data.classes.push(name);
  byId("new-class").value = "";
  showClasses();
};
byId("measure").onchange = showPlate;
byId("save").onclick = save;
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
showClasses();
gallery[0]?.button.focus({ preventScroll: true });
