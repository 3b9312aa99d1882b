// Submits forms without leaving the page, so that no failure loses what was typed, and a reload
// repeats no POST. A form with `data-native` is left to the browser.

import { getCsrfToken, hideFailure, showFailure } from "./requests.js";

/** The element that a response replaces: the one that `data-swap` names, or else the form. */
const getRegionId = (form) => form.dataset.swap ?? form.getAttribute("id");

export const getAction = (form) =>
  form.getAttribute("action") ?? location.pathname + location.search;

/**
 * Posts `body` to the action of `form`, which is inert meanwhile. Returns `{ redirect }`, or
 * `{ region }` after swapping the response in, or `{}` after showing why the request failed.
 */
export async function postForm(form, body, headers) {
  body.set("csrfmiddlewaretoken", getCsrfToken() ?? "");
  form.inert = true;
  let response, text;
  try {
    response = await fetch(getAction(form), { method: "POST", body, headers });
    text = await response.text();
  } catch {
    response = undefined;
  }
  const redirect = response?.headers.get("HX-Redirect");
  if (redirect) return { redirect };
  form.inert = false;
  if (!response?.ok) {
    showFailure(response?.status ?? 0, text, "Argand-Submit" in headers);
    return {};
  }
  hideFailure();
  const id = getRegionId(form);
  htmx.swap(`#${id}`, text, { swapStyle: "outerHTML", settleDelay: 0 }, { select: `#${id}` });
  return { region: document.getElementById(id) };
}

function focusResult(region) {
  const result =
    region.querySelector("[aria-invalid=true]") ??
    region.querySelector(".notice.error, [role=alert], [data-result]");
  if (!result) return;
  if (result.tabIndex < 0) result.tabIndex = -1;
  result.closest("details")?.setAttribute("open", "");
  result.focus({ preventScroll: true });
  const message = result.closest(".field")?.querySelector(".error");
  (message ?? result).scrollIntoView({ block: "center" });
}

async function submitForm(form) {
  const focused = document.activeElement;
  const { redirect, region } = await postForm(form, new FormData(form), { "Argand-Submit": "1" });
  if (redirect) {
    form.dispatchEvent(new Event("saved", { bubbles: true }));
    location.assign(redirect);
  } else if (region) focusResult(region);
  else focused.focus();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if ("native" in form.dataset) {
    form.elements.csrfmiddlewaretoken.value = getCsrfToken() ?? "";
    return;
  }
  event.preventDefault();
  const confirmation = form.dataset.confirm;
  if (!form.inert && (!confirmation || confirm(confirmation))) submitForm(form);
});

// After Back, a cached page still has its submitted form inert. Sending it again is a new request.
addEventListener("pageshow", ({ persisted }) => {
  for (const form of persisted ? document.querySelectorAll("form[inert]") : []) {
    form.inert = false;
    if (form.elements.nonce) form.elements.nonce.value = Math.random().toString(36);
  }
});
