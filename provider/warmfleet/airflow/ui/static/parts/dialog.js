// Asks before an action. Airflow's frame silences `confirm()`.

import { h, render } from "../dom.js";
import { refreshNow } from "../live.js";
import { notice } from "./basics.js";

const answers = document.body.appendChild(document.createElement("aside"));
answers.className = "answer";
answers.setAttribute("aria-label", "Answer");
addEventListener("popstate", () => render(answers));

/** Say what an action has done, until the user dismisses that, acts again or goes elsewhere. */
export function announce(tone, message) {
  render(answers, notice(tone, null, message), h("button", { onclick: () => render(answers) }, "Dismiss"));
}

/**
 * Ask in a dialog, then call `act` with the form's values. If that fails, the dialog stays open and shows why.
 *
 * `explanation` is a promise of the words that take the place of `text`.
 */
export function confirmAction({ title, text, explanation, verb, fields = [], danger = false, act }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-labelledby", "dialog-title");
  dialog.onclose = () => dialog.remove();
  let working = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (working) return;
    working = true;
    draw();
    let failure;
    try {
      await act(Object.fromEntries(new FormData(event.target)));
      dialog.close();
    } catch (error) {
      failure = error;
    }
    working = false;
    draw(failure);
    refreshNow();
  }

  function draw(failure) {
    const buttons = h(
      "footer",
      h("button", { type: "button", onclick: () => dialog.close() }, "Close"),
      h("button", { class: danger ? "danger" : "primary", "aria-disabled": working && "true" }, verb),
    );
    const problem = failure && notice("bad", null, failure.message);
    render(
      dialog,
      h("form", { onsubmit }, h("h2", { id: "dialog-title" }, title), h("p", text), fields, problem, buttons),
    );
  }

  render(answers);
  draw();
  dialog.showModal();
  explanation?.then((words) => {
    text = words;
    draw();
  }, draw);
}

export const checkbox = (name, text) => h("label.check", h("input", { type: "checkbox", name }), text);

export function numberField(name, text, value) {
  return h("label.field", h("span", text), h("input", { type: "number", name, value, min: 0, required: true }));
}
