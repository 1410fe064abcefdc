// A live log. It opens at the end, follows while it is scrolled there, and keeps a bounded part in memory.

import { get } from "../api.js";
import { embed, h } from "../dom.js";
import { number, plainLog } from "../format.js";
import { refreshNow } from "../live.js";

const PAGE_BYTES = 256 * 1024;
const KEPT_BYTES = 4 * PAGE_BYTES;

export function liveLog(path, query, format = plainLog) {
  const box = document.createElement("pre");
  box.className = "log";
  box.tabIndex = 0;
  box.setAttribute("role", "group");
  box.setAttribute("aria-label", "Log");
  let blocks = []; // {offset, text, node}; all but the last end with a whole line, or are too long to wait for one
  let last = null;
  let floor = 0; // the log before this offset has been rotated away
  let earlierWanted = false;
  let refusal = null;

  const following = () => box.scrollHeight - box.scrollTop - box.clientHeight < 30;

  function block({ offset, text }) {
    const node = document.createElement("span");
    node.textContent = format(text);
    return { offset, text, node };
  }

  function append(page) {
    const follow = following();
    const open = blocks.at(-1);
    if (open && !open.text.endsWith("\n") && open.text.length < PAGE_BYTES && page.offset === last.next_offset) {
      open.text += page.text;
      open.node.textContent = format(open.text);
    } else {
      blocks.push(block(page));
      box.append(blocks.at(-1).node);
    }
    if (!follow) return;
    while (blocks.length > 1 && page.next_offset - blocks[0].offset > KEPT_BYTES) blocks.shift().node.remove();
    // The box may not be in the page yet.
    const toEnd = () => (box.scrollTop = box.scrollHeight);
    toEnd();
    requestAnimationFrame(toEnd);
  }

  async function readEarlier(signal) {
    const end = blocks[0].offset;
    const offset = Math.max(floor, end - PAGE_BYTES);
    const page = await get(path, { ...query, offset, limit: end - offset }, signal);
    if (page.offset > offset) {
      floor = page.offset;
      return floor < end ? readEarlier(signal) : undefined;
    }
    blocks.unshift(block(page));
    box.prepend(blocks[0].node);
    box.scrollTop = blocks[0].node.offsetHeight - box.clientHeight / 2;
  }

  async function readOn(signal) {
    // Whoever reads further up is not disturbed, and a flood does not fill the memory meanwhile.
    if (last?.complete || (blocks.length && !following() && last.next_offset - blocks[0].offset > KEPT_BYTES)) return;
    let page = await get(path, { ...query, offset: last?.next_offset }, signal);
    if (last && following() && page.size - page.next_offset > PAGE_BYTES) {
      page = await get(path, query, signal);
      blocks = [];
      box.replaceChildren();
    }
    if (page.text) append(page);
    last = page;
  }

  async function read(signal) {
    try {
      if (earlierWanted) await readEarlier(signal);
      earlierWanted = false;
      await readOn(signal);
      refusal = null;
    } catch (error) {
      if (!(error.status >= 400 && error.status < 500) || error.code === "unauthenticated") throw error;
      refusal = error.message;
    }
  }

  function draw() {
    if (!blocks.length) return h("p.log.muted", refusal ?? (last?.complete ? "The log is empty." : "No output yet."));
    const before = blocks[0].offset - floor;
    function onclick() {
      earlierWanted = true;
      refreshNow();
    }
    const earlier = before > 0 && h("button", { onclick }, `Show earlier (${number(before / 1024)} KiB more)`);
    const dropped = floor > 0 && before <= 0 && h("p.muted", "The start of this log is no longer kept.");
    return h(".log-frame", earlier, dropped, embed(box), refusal && h("p.muted", refusal));
  }

  return { read, draw };
}
