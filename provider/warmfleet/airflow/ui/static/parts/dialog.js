// Asks before an action. Airflow's frame silences `confirm()`.

import { h, render } from "../dom.js";
import { refreshNow } from "../live.js";
import { inPageWords } from "../wording.js";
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
 * `explanation` is a promise of the words that take the place of `text`. `warn` is given the form's values
 * whenever they change, and returns a warning or nothing.
 */
export function confirmAction({ title, text, explanation, verb, fields = [], danger = false, warn, act }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-labelledby", "dialog-title");
  dialog.onclose = () => dialog.remove();
  let working = false;

  const values = () => Object.fromEntries(new FormData(dialog.querySelector("form") ?? undefined));

  async function onsubmit(event) {
    event.preventDefault();
    if (working) return;
    working = true;
    draw();
    let failure;
    try {
      await act(values());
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
    const warning = warn?.(values());
    const problem = failure
      ? notice("bad", null, inPageWords(failure.message))
      : warning && notice("warn", null, warning);
    const oninput = () => draw();
    render(
      dialog,
      h("form", { onsubmit, oninput }, h("h2", { id: "dialog-title" }, title), h("p", text), fields, problem, buttons),
    );
  }

  render(answers);
  draw();
  draw(); // now that the form has values to warn of
  dialog.showModal();
  explanation?.then((words) => {
    text = words;
    draw();
  }, draw);
}

export function checkbox(name, text, checked) {
  return h("label.check", h("input", { type: "checkbox", name, checked }), text);
}

export function numberField(name, text, value) {
  return h("label.field", h("span", text), h("input", { type: "number", name, value, min: 0, required: true }));
}
