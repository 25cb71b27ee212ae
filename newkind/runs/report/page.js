"use strict";
// A user's text only ever reaches the page through textContent.

const data = JSON.parse(document.getElementById("data").textContent);
const cards = new Map(
  [...document.querySelectorAll("article")].map((card) => [Number(card.dataset.cluster), card]),
);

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
const nameOf = (cluster) => cards.get(cluster).dataset.label;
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

/** Long names lose their middle, unless two would then look alike. */
function shortNames() {
  const shorten = (name) => name.replace(/^(.{12}).{3,}(.{12})$/su, "$1…$2");
  const alike = Map.groupBy([...cards.keys()], (cluster) => shorten(nameOf(cluster)));
  const entries = [...alike].flatMap(([short, clusters]) =>
    clusters.map((cluster) => [cluster, clusters.length > 1 ? nameOf(cluster) : short]),
  );
  return new Map(entries);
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
  const names = shortNames();
  for (const [cluster, own] of members) {
    if (!own.length || taken.length === MAX_LABELS) continue;
    const text = names.get(cluster);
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

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function pointAt(dot) {
  const cluster = dot === null ? null : data.points[dot][2];
  tip.hidden = dot === null;
  canvas.style.cursor = dot === null ? "" : "pointer";
  if (cluster !== pointed) {
    pointed = cluster;
    drawMap();
  }
  if (dot === null) return;
  const row = element("div", "row", "");
  row.append(...picturesOf(cluster, 3));
  tip.className = cards.get(cluster).className;
  tip.replaceChildren(
    element("p", "path", data.paths[dot]),
    element("h3", "", nameOf(cluster)),
    element("h4", "", "Typical of this class"),
    row,
  );
}

function pick(dot) {
  const cluster = data.points[dot][2];
  const link = Object.assign(element("a", "", nameOf(cluster)), { href: `#cluster-${cluster}` });
  const path = element("code", "", data.paths[dot]);
  document.getElementById("picked").replaceChildren(path, " is in ", link);
}

/** Show the dot under the pointer, and return its index. */
function follow({ offsetX, offsetY }) {
  let nearest = null;
  let distance = REACH;
  dots().forEach(([x, y], dot) => {
    const gap = Math.hypot(x - offsetX, y - offsetY);
    if (gap < distance) {
      nearest = dot;
      distance = gap;
    }
  });
  pointAt(nearest);
  const beside = (at, size, room) =>
    `${at + size + 2 * REACH > room ? at - size - REACH : at + REACH}px`;
  tip.style.left = beside(offsetX, tip.offsetWidth, canvas.clientWidth);
  tip.style.top = beside(offsetY, tip.offsetHeight, canvas.clientHeight);
  return nearest;
}

function startMap() {
  new ResizeObserver(drawMap).observe(canvas);
  canvas.addEventListener("pointermove", follow);
  canvas.addEventListener("pointerleave", () => pointAt(null));
  canvas.addEventListener("click", (event) => {
    const dot = follow(event);
    if (dot !== null) pick(dot);
  });
}

startMap();
for (const neighbour of document.querySelectorAll(".neighbour")) {
  neighbour.prepend(...picturesOf(Number(neighbour.dataset.cluster), 1));
}
