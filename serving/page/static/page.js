// The page of the service: it sends each image to /predict, and shows the answer on a card.

/**
 * @typedef {{label: string, status: string, confidence: number}} Choice
 * @typedef {Choice & {unfamiliar: boolean, alternatives: Choice[]}} Prediction
 * @typedef {{model: string, predictions: Prediction[]}} Reply
 *
 * @typedef {object} ModelInfo
 * @property {string} model
 * @property {string} device
 * @property {string} precision
 * @property {boolean} captures
 * @property {{max_bytes: number}} limits
 * @property {{id: number, label: string, status: string}[]} clusters
 * @property {number[]} empty_clusters
 *
 * @typedef {object} Card
 * @property {File} file
 * @property {HTMLElement} slot where the answer goes
 * @property {"due" | "sent" | "held" | "answered" | "failed"} state a held card is due again once
 *   the service has answered a poll
 * @property {string} [model] the id of the model that gave the answer
 */

const AT_ONCE = 4;
const ATTEMPTS = 5;
const POLL_MS = 2000;
const NAMES_SHOWN = 3;
const TOKEN_KEY = "newkind-token";
const EXTENSIONS =
  "jpg jpeg jpe jfif mpo png apng webp tif tiff bmp gif avif heic heif hif ppm pgm pbm pnm";
const IMAGE_NAME = new RegExp(`\\.(${EXTENSIONS.replaceAll(" ", "|")})$`, "i");

/** @type {Card[]} Newest first, which is also the order in which they are sent. */
let cards = [];
/** @type {ModelInfo | null} */
let info = null;
let sending = 0;
let token = sessionStorage.getItem(TOKEN_KEY) ?? ""; // lasts until the tab is closed

/** The service cannot answer now, but may later. */
class NotNow extends Error {}

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Names and labels are other people's text, so they only ever become text nodes.
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/**
 * @param {string} route
 * @param {RequestInit} options
 */
async function call(route, options = {}) {
  for (let attempt = 1; ; attempt++) {
    const sentToken = token;
    const headers = new Headers();
    if (sentToken) headers.set("Authorization", `Bearer ${encodeURIComponent(sentToken)}`);
    const response = await fetch(route, { ...options, headers }).catch(() => null);
    if (!response || [502, 504].includes(response.status)) {
      byId("notice").textContent = "The service cannot be reached. Trying again…";
      throw new NotNow("Waiting for the service…");
    }
    byId("notice").textContent = "";

    const pause = response.headers.get("Retry-After");
    if (pause && attempt < ATTEMPTS) {
      await new Promise((resume) => setTimeout(resume, 1000 * Number(pause)));
      continue;
    }
    if (response.status === 401) {
      if (sentToken !== token) continue;
      byId("sign-in").hidden = false;
      byId("token-error").textContent = sentToken ? "That is not the token." : "";
      throw new NotNow("Waiting for the token…");
    }
    if (response.status === 429) throw new NotNow("The service is busy. Waiting…");
    const reply = await response.json().catch(() => ({}));
    if (response.ok) return reply;
    throw new Error(reply.error ?? `The service answered with status ${response.status}.`);
  }
}

/** Ask which model is running, and take down every answer of another one. */
async function updateModel() {
  const current = /** @type {ModelInfo} */ (await call("model"));
  info = current;
  const filled = current.clusters.filter((cluster) => !current.empty_clusters.includes(cluster.id));
  /** @param {string} status */
  const count = (status) => {
    const clusters = filled.filter((cluster) => cluster.status === status);
    return new Set(clusters.map((cluster) => cluster.label)).size;
  };
  byId("sign-in").hidden = true;
  byId("token-error").textContent = "";
  byId("model").textContent =
    `Model ${current.model}: ${count("old")} old and ${count("new")} new classes, ` +
    `on the ${current.device === "cuda" ? "GPU" : "CPU"} at ${current.precision}.`;
  byId("storage").textContent = current.captures
    ? "This service keeps some images, to learn from them."
    : "They are not stored.";
  for (const card of cards) {
    if (card.state === "answered" && card.model !== current.model) {
      card.state = "due";
      card.slot.replaceChildren(element("p", "soft", "Waiting for the new model…"));
    }
  }
}

async function refresh() {
  try {
    await updateModel();
  } catch {
    return; // `call` has shown why, and the next poll tries again
  }
  for (const card of cards) {
    if (card.state === "held") card.state = "due";
  }
  sendNext();
}

async function poll() {
  await refresh();
  setTimeout(poll, POLL_MS);
}

/** @param {File} file */
async function predict(file) {
  if (info && file.size > info.limits.max_bytes) {
    throw new Error(
      `The file is over the limit of ${info.limits.max_bytes.toLocaleString()} bytes.`,
    );
  }
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error("The file cannot be read.");
  });
  // As a part of a form, since a raw body that begins with "{" would be taken for JSON.
  const body = new FormData();
  body.append("images", new Blob([bytes]), "image");
  const reply = /** @type {Reply} */ (await call("predict", { method: "POST", body }));
  if (reply.model !== info?.model) await updateModel();
  if (reply.model !== info?.model) throw new NotNow("Waiting for the new model…");
  return reply;
}

/** @param {Card} card */
async function send(card) {
  card.state = "sent";
  sending++;
  try {
    const reply = await predict(card.file);
    card.state = "answered";
    card.model = reply.model;
    card.slot.replaceChildren(...reply.predictions.flatMap(describe));
  } catch (error) {
    card.state = error instanceof NotNow ? "held" : "failed";
    const message = error instanceof Error ? error.message : String(error);
    card.slot.replaceChildren(element("p", card.state === "held" ? "soft" : "bad", message));
  }
  sending--;
  sendNext();
}

function sendNext() {
  for (const card of cards) {
    if (sending < AT_ONCE && card.state === "due") send(card);
  }
}

/** @param {Prediction} prediction */
function describe(prediction) {
  const rows = [choice(prediction, "best")];
  for (const other of prediction.alternatives) rows.push(choice(other, "alternative soft"));
  if (prediction.unfamiliar) {
    const advice = "it may be of a class that the model has not seen.";
    rows.push(element("p", "unfamiliar", element("b", "", "Unfamiliar: "), advice));
  }
  return rows;
}

/**
 * @param {Choice} choice
 * @param {string} className
 */
function choice({ label, status, confidence }, className) {
  const percent = confidence < 0.005 ? "<1%" : `${Math.round(100 * confidence)}%`;
  const words = element(
    "div",
    "choice",
    element("bdi", "label", label),
    element("span", "status", status),
    element("span", "confidence", percent),
  );
  const filled = element("div", "");
  filled.style.width = `${100 * confidence}%`;
  return element("div", `${status} ${className}`, words, element("div", "bar", filled));
}

/** @param {Card} card */
function article({ file, slot }) {
  const image = new Image();
  image.alt = "";
  image.loading = "lazy";
  image.src = URL.createObjectURL(file);
  image.onerror = () => image.replaceWith(element("span", "soft", "No preview"));
  const name = element("div", "name soft", file.name);
  name.title = file.name;
  const text = element("div", "text", name, slot);
  return element("article", "", element("div", "picture", image), text);
}

/** @param {File[]} files */
function add(files) {
  /** @type {Card[]} */
  const added = files.map((file) => {
    const slot = element("div", "", element("p", "soft", "Working…"));
    return { file, slot, state: "due" };
  });
  cards = [...added, ...cards];
  byId("drop-error").textContent = "";
  byId("results").prepend(...added.map(article));
  sendNext();
}

/**
 * The images in a folder, at any depth. Hidden files are passed over.
 * @param {FileSystemDirectoryEntry} folder
 * @param {string[]} leftOut gets the names of the other files
 * @returns {Promise<File[]>}
 */
async function imagesIn(folder, leftOut) {
  const reader = folder.createReader();
  const files = [];
  for (;;) {
    /** @type {FileSystemEntry[]} */
    const entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!entries.length) return files;
    for (const entry of entries.filter(({ name }) => !name.startsWith("."))) {
      try {
        if (entry.isDirectory) {
          files.push(...(await imagesIn(/** @type {FileSystemDirectoryEntry} */ (entry), leftOut)));
        } else if (IMAGE_NAME.test(entry.name)) {
          const image = /** @type {FileSystemFileEntry} */ (entry);
          files.push(await new Promise((resolve, reject) => image.file(resolve, reject)));
        } else {
          leftOut.push(entry.name);
        }
      } catch {
        leftOut.push(entry.name);
      }
    }
  }
}

/** @param {DataTransferItemList} items */
async function addDropped(items) {
  /** @type {string[]} */
  const leftOut = [];
  // The browser empties `items` at the first await, so all are opened before it.
  const opened = Array.from(items, (item) => {
    const entry = item.webkitGetAsEntry();
    if (entry?.isDirectory) {
      return imagesIn(/** @type {FileSystemDirectoryEntry} */ (entry), leftOut).catch(() => {
        leftOut.push(entry.name);
        return [];
      });
    }
    const file = item.getAsFile();
    return file ? [file] : [];
  });
  const files = (await Promise.all(opened)).flat();
  add(files);

  const notes = files.length ? [] : ["There is no image in what was dropped."];
  if (leftOut.length) {
    const names = leftOut.slice(0, NAMES_SHOWN).join(", ");
    const more = leftOut.length > NAMES_SHOWN ? ` and ${leftOut.length - NAMES_SHOWN} more` : "";
    notes.push(`Left out, as unreadable or not named like an image: ${names}${more}.`);
  }
  byId("drop-error").textContent = notes.join(" ");
}

const fileInput = /** @type {HTMLInputElement} */ (byId("files"));
const tokenInput = /** @type {HTMLInputElement} */ (byId("token"));

fileInput.accept = `image/*,.${EXTENSIONS.replaceAll(" ", ",.")}`;
fileInput.onchange = () => {
  add(Array.from(fileInput.files ?? []));
  fileInput.value = "";
};
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token = tokenInput.value.trim();
  sessionStorage.setItem(TOKEN_KEY, token);
  refresh();
};
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  if (event.dataTransfer) addDropped(event.dataTransfer.items);
};
document.onpaste = (event) => add(Array.from(event.clipboardData?.files ?? []));
poll();
