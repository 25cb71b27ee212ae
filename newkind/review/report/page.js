"use strict";
// A user's text only ever reaches the page through textContent and value.

const data = JSON.parse(document.getElementById("data").textContent);
const cards = new Map(
  [...document.querySelectorAll("article")].map((card) => [Number(card.dataset.cluster), card]),
);
const inputs = [...document.querySelectorAll("article input")];
const cardOf = (input) => input.closest("article");

// Naming. These rules repeat names.py's, so that what is downloaded is never refused.

const tidy = (text) => text.replace(/[\s\p{Cc}]+/gu, " ").trim().normalize("NFC");
const fold = (text) => tidy(text).normalize("NFKC").toUpperCase().toLowerCase();
const oldNames = new Map(data.oldNames.map((name) => [fold(name), name]));
const exactOldNames = new Set(data.oldNames.map(tidy));
const draftKey = `newkind ${data.run} ${data.model}`;

/** Each input's name. Names that differ only in case take the old class's or first spelling. */
function currentNames() {
  const spellings = new Map(oldNames);
  return inputs.map((input) => {
    const name = tidy(input.value);
    if (name === cardOf(input).dataset.label) return "";
    if (exactOldNames.has(name)) return name;
    if (!spellings.has(fold(name))) spellings.set(fold(name), name);
    return spellings.get(fold(name));
  });
}

function showNames() {
  const names = currentNames();
  const holders = new Map(names.map((name) => [name, []]));
  inputs.forEach((input, n) => holders.get(names[n]).push(input));
  inputs.forEach((input, n) => {
    const name = names[n];
    const others = name ? holders.get(name).filter((other) => other !== input) : [];
    const reserved = /^new-[0-9]+$/.test(fold(name)) && !oldNames.has(fold(name));
    let hint = "";
    if (reserved) hint = "To merge, give both classes one name of your own";
    else if (oldNames.has(fold(name))) hint = `Joins the old class ${name}`;
    else if (others.length) {
      hint = `Merges with ${others.map((other) => cardOf(other).dataset.label).join(", ")}`;
    }
    input.setCustomValidity(reserved ? hint : "");
    if (input.nextElementSibling.value !== hint) input.nextElementSibling.value = hint;
  });
  const progress = `${names.filter(Boolean).length} of ${inputs.length} named`;
  document.getElementById("progress").textContent = progress;
}

function suggestNames() {
  const names = [...new Set([...currentNames().filter(Boolean), ...data.oldNames])];
  const options = names.map((name) => new Option("", name));
  document.getElementById("known-names").replaceChildren(...options);
}

/** Keep what was typed across a reload, where the browser lets a local file do that. */
function saveDraft() {
  try {
    localStorage.setItem(draftKey, JSON.stringify(inputs.map((input) => input.value)));
  } catch {
    window.onbeforeunload = () => true;
  }
}

function loadDraft() {
  try {
    JSON.parse(localStorage.getItem(draftKey) ?? "[]").forEach((v, n) => (inputs[n].value = v));
  } catch {
    // There is no draft to load.
  }
}

/** As serving/tables.py writes a cell: a spreadsheet must not run it as a formula. */
function cell(text) {
  const guarded = /^'*\s*[=+\-@]/.test(text) ? `'${text}` : text;
  return `"${guarded.replaceAll('"', '""')}"`;
}

function download() {
  if (!inputs.every((input) => input.reportValidity())) return;
  const rows = currentNames().map(
    (name, n) => `${cell(data.run)},${cardOf(inputs[n]).dataset.cluster},${cell(name)}\r\n`,
  );
  // Without the byte order mark, Excel misreads every name that is not ASCII.
  const file = new Blob(["\ufeffrun,cluster,name\r\n", ...rows], { type: "text/csv" });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(file);
  link.download = "names.csv";
  link.click();
  window.onbeforeunload = null;
}

function startNaming() {
  loadDraft();
  showNames();
  suggestNames();
  inputs.forEach((input, n) => {
    input.addEventListener("input", showNames);
    input.addEventListener("input", saveDraft);
    input.addEventListener("change", suggestNames);
    input.addEventListener("change", drawMap);
    input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.isComposing || !inputs[n + 1]) return;
      inputs[n + 1].focus({ preventScroll: true });
      cardOf(inputs[n + 1]).scrollIntoView({ block: "nearest" });
    });
  });
  document.getElementById("download").addEventListener("click", download);
}

/** Copies of a class's first pictures. The file holds each picture once. */
function picturesOf(cluster, count) {
  const pictures = cards.get(cluster)?.querySelector(".row").querySelectorAll("img") ?? [];
  return [...pictures].slice(0, count).map((picture) => picture.cloneNode());
}

// The map.

const canvas = document.querySelector("canvas");
const tip = document.getElementById("tip");
const MARGIN = 24;
const REACH = 14;
const MAX_LABELS = 100;
const isNew = (cluster) => cards.get(cluster).classList.contains("new");
const nameOf = (cluster) =>
  cards.get(cluster).querySelector("input")?.value.trim() || cards.get(cluster).dataset.label;
let pointed = null;

function dots() {
  const width = (canvas.clientWidth - 2 * MARGIN) / 1000;
  const height = (canvas.clientHeight - 2 * MARGIN) / 1000;
  return data.points.map(([x, y, cluster]) => [MARGIN + x * width, MARGIN + y * height, cluster]);
}

function drawMap() {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const grey = getComputedStyle(canvas).getPropertyValue("--dot");
  const radius = data.points.length > 1000 ? 2.5 : 4;
  for (const [x, y, cluster] of dots()) {
    // Steps of the golden angle keep any number of hues apart.
    pen.fillStyle = isNew(cluster) ? `hsl(${(cluster * 137.5) % 360} 72% 48%)` : grey;
    pen.globalAlpha = pointed === null ? 0.8 : cluster === pointed ? 1 : 0.2;
    pen.beginPath();
    pen.arc(x, y, cluster === pointed ? radius + 1 : radius, 0, 2 * Math.PI);
    pen.fill();
  }
  drawLabels(pen);
}

/** Name each class at its median dot, in the order of the cards, wherever there is still room. */
function drawLabels(pen) {
  const members = new Map([...cards.keys()].map((cluster) => [cluster, []]));
  for (const dot of dots()) members.get(dot[2]).push(dot);
  const median = (own, axis) => own.map((dot) => dot[axis]).sort((a, b) => a - b)[own.length >> 1];
  const style = getComputedStyle(canvas);
  pen.font = `600 11px ${style.fontFamily}`;
  Object.assign(pen, { globalAlpha: 1, textAlign: "center", lineWidth: 3, lineJoin: "round" });
  pen.strokeStyle = style.getPropertyValue("--panel");
  const taken = [];
  for (const [cluster, own] of members) {
    if (!own.length || taken.length === MAX_LABELS) continue;
    const text = nameOf(cluster).replace(/^(.{22}).{2,}/su, "$1…");
    const half = pen.measureText(text).width / 2 + 4;
    const x = Math.min(Math.max(median(own, 0), half), canvas.clientWidth - half);
    const y = median(own, 1) - 10;
    if (taken.some((t) => Math.abs(t.x - x) < t.half + half && Math.abs(t.y - y) < 16)) continue;
    taken.push({ x, y, half });
    pen.fillStyle = style.getPropertyValue(isNew(cluster) ? "--ink" : "--soft");
    pen.strokeText(text, x, y);
    pen.fillText(text, x, y);
  }
}

function pointAt(cluster) {
  if (cluster === pointed) return;
  pointed = cluster;
  tip.hidden = cluster === null;
  canvas.style.cursor = cluster === null ? "" : "pointer";
  drawMap();
  if (cluster === null) return;
  const card = cards.get(cluster);
  const [title, row] = ["h3", "div"].map((tag) => document.createElement(tag));
  title.textContent = nameOf(cluster);
  row.className = "row";
  row.append(...picturesOf(cluster, 3));
  tip.className = card.className;
  tip.replaceChildren(title, card.querySelector(".facts").cloneNode(true), row);
}

function follow({ offsetX, offsetY }) {
  let [nearest, distance] = [null, REACH];
  for (const [x, y, cluster] of dots()) {
    const gap = Math.hypot(x - offsetX, y - offsetY);
    if (gap < distance) [nearest, distance] = [cluster, gap];
  }
  pointAt(nearest);
  const beside = (at, size, room) =>
    `${at + size + 2 * REACH > room ? at - size - REACH : at + REACH}px`;
  tip.style.left = beside(offsetX, tip.offsetWidth, canvas.clientWidth);
  tip.style.top = beside(offsetY, tip.offsetHeight, canvas.clientHeight);
}

function startMap() {
  new ResizeObserver(drawMap).observe(canvas);
  canvas.addEventListener("pointermove", follow);
  canvas.addEventListener("pointerleave", () => pointAt(null));
  canvas.addEventListener("click", (event) => {
    follow(event);
    if (pointed !== null) location.href = `#cluster-${pointed}`;
  });
}

if (inputs.length) startNaming();
startMap();
for (const neighbour of document.querySelectorAll(".neighbour")) {
  neighbour.prepend(...picturesOf(Number(neighbour.dataset.cluster), 1));
}
