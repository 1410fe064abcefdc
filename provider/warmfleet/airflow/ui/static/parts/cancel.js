// The button that cancels a job. Only the server knows what that means for the job's batch and task, so it is asked.

import { get, send } from "../api.js";
import { h } from "../dom.js";
import { announce, confirmAction } from "./dialog.js";

export function cancelButton({ id, conn_id: conn, may_edit, ended_at, status }) {
  if (!may_edit || ended_at || status === "CANCELLING") return null;
  async function act() {
    const { changed, message } = await send("POST", `jobs/${id}/cancel`, { conn });
    announce(changed ? "idle" : "warn", message);
  }
  function onclick() {
    const explanation = get(`jobs/${id}/cancel`, { conn }).then(({ message }) => message);
    confirmAction({ title: `Cancel job ${id}?`, text: "…", explanation, verb: "Cancel job", danger: true, act });
  }
  return h("button.risky", { key: "Cancel", "aria-label": `Cancel job ${id}`, onclick }, "Cancel");
}
