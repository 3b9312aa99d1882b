// DOM, formatting and URL helpers. Strings are inserted as text, never as markup.

export const SERIES_COLOR_COUNT = 12;
export const getSeriesColor = (index) => `var(--series-${index % SERIES_COLOR_COUNT})`;

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat())
    if (child !== undefined && child !== false) element.append(child);
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  populateElement(
    document.createElementNS("http://www.w3.org/2000/svg", tag),
    attributes,
    children,
  );

export const createSwatch = (color) =>
  html("span", { class: "swatch", style: `--color: ${color}` });

export const readEmbeddedJson = (id) =>
  JSON.parse(document.getElementById(id)?.textContent ?? "null");

export const formatLabel = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\p{Bidi_Control}]/u;

/** Wraps right-to-left `text` in bidi isolates, so that it cannot reorder adjacent numbers. */
export const isolateBidi = (text) => (RIGHT_TO_LEFT.test(text) ? `\u2068${text}\u2069` : text);

/** Formats `value` with three significant digits, or with all of its integer digits. */
export function formatNumber(value) {
  if (!Number.isFinite(value)) return "–";
  const magnitude = Math.abs(value);
  const digits = magnitude >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  const text =
    magnitude >= 1e15 || (magnitude && magnitude < 1e-4)
      ? value.toExponential(2)
      : (value + 0).toLocaleString("en", { ...digits, roundingMode: "halfEven" });
  return text.replace("-", "−");
}

/** GETs `path` from the session API. On failure, throws an Error with the server's message. */
export async function fetchApi(path, query = {}) {
  const entries = Object.entries(query).filter(([, value]) => value !== undefined);
  const response = await fetch(`/data/${path}?${new URLSearchParams(entries)}`).catch(() => {
    throw new Error("The lab does not respond.");
  });
  const body = await response
    .json()
    .catch(() => ({ message: "The lab's response is not valid JSON." }));
  if (!response.ok) throw new Error(body.message);
  return body;
}

/** Calls `callback` once for each element that matches `selector`, now and after each htmx swap. */
export function observeElements(selector, callback) {
  const seenElements = new WeakSet();
  const scanDocument = () => {
    for (const element of document.querySelectorAll(selector)) {
      if (!seenElements.has(element)) seenElements.add(element) && callback(element);
    }
  };
  document.addEventListener("htmx:afterSettle", scanDocument);
  scanDocument();
}

/** Stores the controls of `form` in the query string, so that a link restores the same view. */
export function syncFormWithUrl(form) {
  const controls = [...form.elements].filter((control) => control.name);
  const readValue = (control) =>
    control.type === "checkbox" ? String(+control.checked) : control.value;
  const defaults = new Map(controls.map((control) => [control, readValue(control)]));
  for (const control of controls) {
    const urlValue = new URLSearchParams(location.search).get(control.name);
    if (urlValue === null) continue;
    if (control.type === "checkbox") control.checked = urlValue === "1";
    else if (!control.options || [...control.options].some(({ value }) => value === urlValue))
      control.value = urlValue;
  }
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("change", ({ target }) =>
    setUrlParameter(
      target.name,
      readValue(target) === defaults.get(target) ? null : readValue(target),
    ),
  );
}

export function setUrlParameter(name, value) {
  const url = new URL(location);
  if (value === null) url.searchParams.delete(name);
  else url.searchParams.set(name, value);
  history.replaceState(history.state, "", url);
}

/** Runs `update` now and whenever polling reports progress, for at most a fifth of the time. */
export function onProgress(update) {
  let renderedVersion;
  let isThrottled = false;
  async function updateIfStale() {
    const { version } = document.getElementById("poll").dataset;
    if (isThrottled || version === renderedVersion) return;
    [isThrottled, renderedVersion] = [true, version];
    const startTime = performance.now();
    await update();
    setTimeout(
      () => ((isThrottled = false), updateIfStale()),
      Math.min(10_000, 4 * (performance.now() - startTime)),
    );
  }
  observeElements("#poll", updateIfStale);
}
