// The CSRF token of requests from scripts, and the notice that says why one failed.

const notice = document.getElementById("request-error");

/** The token rendered into a page is stale after any later login, whereas the cookie is current. */
export const getCsrfToken = () => document.cookie.match(/(?:^|; )csrftoken=([^;]+)/)?.[1];

function describeFailure(status, body) {
  if (!status) return "The lab does not respond, so this page may be out of date.";
  const page = new DOMParser().parseFromString(body, "text/html");
  const parts = [...page.querySelectorAll("main .empty > :is(h1, p)")];
  return parts.map((part) => part.textContent).join(". ") || `The request failed (HTTP ${status}).`;
}

let isSubmissionFailure = false;

/** `status` is 0 if there was no response. */
export function showFailure(status, body, isSubmission = false) {
  isSubmissionFailure ||= isSubmission;
  const isLoggedOut = status === 401 || (status === 403 && !getCsrfToken());
  const cause = isLoggedOut ? "Your session has ended." : describeFailure(status, body);
  const advice = isSubmissionFailure ? "What you typed is still here: send it again." : "";
  notice.firstElementChild.textContent = `${cause} ${advice}`;
  notice.lastElementChild.hidden = !isLoggedOut;
  notice.hidden = false;
}

export function hideFailure() {
  notice.hidden = true;
  isSubmissionFailure = false;
}

document.addEventListener("htmx:configRequest", ({ detail }) => {
  if (detail.verb === "post") detail.formData.set("csrfmiddlewaretoken", getCsrfToken() ?? "");
});
for (const name of ["htmx:sendError", "htmx:responseError"]) {
  document.addEventListener(name, ({ detail: { xhr } }) =>
    showFailure(xhr.status, xhr.responseText),
  );
}
document.addEventListener("htmx:afterRequest", ({ detail }) => {
  // A successful poll or validation does not mean that a failed submission was saved.
  if (detail.successful && !isSubmissionFailure) hideFailure();
});
