// Keeps what was typed into a form with `data-draft` in the tab's session storage. The server
// renders a restored draft, so selectors and fields agree; the browser's own restoring is off.

import { html } from "./dom.js";
import { getAction, postForm } from "./submit.js";

const TRANSFER_KEY = "draft transfer";
const findForm = () => document.querySelector("form[data-draft]");
const getKey = (action) => `draft ${document.body.dataset.user} ${action}`;
let isEdited = false;
let isStored = true;

function storeDraft(form, key) {
  const entries = [...new FormData(form)].filter(
    ([name, value]) => typeof value === "string" && name !== "csrfmiddlewaretoken",
  );
  try {
    sessionStorage.setItem(key, JSON.stringify(entries));
    isStored = true;
  } catch {
    sessionStorage.removeItem(key); // The quota is exceeded. An older draft must not come back.
    isStored = false;
  }
}

function saveDraft() {
  const form = findForm();
  if (!form) return;
  isEdited = true;
  storeDraft(form, getKey(getAction(form)));
  if (!history.state?.hasDraft) history.replaceState({ ...history.state, hasDraft: true }, "");
}

function discardDraft() {
  sessionStorage.removeItem(getKey(getAction(findForm())));
  isEdited = false;
}

function createDraftNotice(text, ...otherButtons) {
  const button = html("button", { type: "button", class: "small" }, "Discard");
  button.addEventListener("click", () => {
    discardDraft();
    location.reload();
  });
  return html("p", { class: "notice plain", role: "status" }, text, ...otherButtons, " ", button);
}

/** Keeps `form` inert until the user retries, because typing would overwrite the stored draft. */
async function waitForRetry(form) {
  const button = html("button", { type: "button", class: "small" }, "Try again");
  const notice = createDraftNotice(
    "What you had typed is kept, but could not be restored. ",
    button,
  );
  form.inert = true;
  form.before(notice);
  await new Promise((resolve) => button.addEventListener("click", resolve));
  notice.remove();
}

async function restoreDraft(form) {
  const key = getKey(getAction(form));
  const isTransfer = sessionStorage.getItem(TRANSFER_KEY) === key;
  sessionStorage.removeItem(TRANSFER_KEY);
  const isAfterLogin = document.referrer.startsWith(`${location.origin}/login/`);
  // A link to a form opens it afresh. Back and reload return to a history entry that has a draft.
  const isExpected = history.state?.hasDraft || isTransfer || isAfterLogin;
  const entries = JSON.parse(sessionStorage.getItem(key));
  if (!entries || !(isExpected || form.dataset.draft === "always")) return;
  const body = new FormData();
  for (const [name, value] of entries) body.append(name, value);
  while (!(await postForm(form, body, { "HX-Request": "true" })).region) await waitForRetry(form);
  saveDraft();
  if (!isTransfer) findForm()?.before(createDraftNotice("What you had typed is restored."));
}

document.addEventListener("input", ({ target }) => findForm()?.contains(target) && saveDraft());
// The server has changed the fields: after an upload, a new learner, or a conflict.
document.addEventListener("htmx:afterSettle", () => isEdited && saveDraft());
document.addEventListener("saved", ({ target }) => {
  if (target !== findForm()) return;
  isStored = true;
  // The draft of an edit is obsolete, whereas that of a new experiment can start another.
  if (target.elements.etag) discardDraft();
});
document.addEventListener("click", ({ target }) => {
  const link = target.closest("[data-transfer-draft]");
  if (!link) return;
  const key = getKey(link.pathname + link.search);
  storeDraft(findForm(), key);
  sessionStorage.setItem(TRANSFER_KEY, key);
});
addEventListener("beforeunload", (event) => isStored || event.preventDefault());

if (findForm()) restoreDraft(findForm());
