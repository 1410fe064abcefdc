// Follows Airflow's theme, time zone and address bar while this page is shown in Airflow's frame.

import { BASE, FRAME, pageAddress } from "./addresses.js";

export const host = window.frameElement ? window.parent : null;

const PALETTES = ["brand", "gray"];
const SHADES = [50, 100, 200, 300, 400, 500, 600, 700, 800, 900, 950];

function stored(name) {
  try {
    return localStorage.getItem(name)?.replaceAll('"', "");
  } catch {
    return undefined;
  }
}

export const timeZone = () => stored("timezone");

export function followTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const hostRoot = host?.document.documentElement;
  function apply() {
    const chosen = hostRoot ? (hostRoot.classList.contains("dark") ? "dark" : "light") : stored("theme");
    root.dataset.theme = ["dark", "light"].includes(chosen) ? chosen : system.matches ? "dark" : "light";
  }
  apply();
  system.addEventListener("change", apply);
  addEventListener("storage", apply);
  if (!hostRoot) return;
  new MutationObserver(apply).observe(hostRoot, { attributeFilter: ["class"] });
  // A deployment may have set its own colours with `[api] theme`.
  const style = host.getComputedStyle(hostRoot);
  for (const name of PALETTES.flatMap((palette) => SHADES.map((shade) => `${palette}-${shade}`))) {
    const colour = style.getPropertyValue(`--chakra-colors-${name}`);
    if (colour) root.style.setProperty(`--${name}`, colour);
  }
}

const isOurs = (address) => address.startsWith(`${BASE}/`);
const fillsHost = () => host.location.pathname.startsWith(FRAME);

/** Keep the frame in step with Airflow where Airflow does not see to that itself. */
export function followHost() {
  if (host) (fillsHost() ? followSidebar : followTab)();
}

/** Airflow's button for this page changes Airflow's address, but leaves a frame that is already there as it is. */
function followSidebar() {
  function onclick(event) {
    const modified = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
    if (modified || event.target.closest("a")?.pathname !== FRAME) return;
    event.preventDefault();
    go(pageAddress("/"));
  }
  host.addEventListener("click", onclick, { capture: true });
  addEventListener("pagehide", ({ persisted }) => persisted || host.removeEventListener("click", onclick, true));
}

/**
 * Airflow shows another task's tab by changing the frame's `src`. That would add an entry to the history in which only
 * the frame differs, so that Back would put one task's job under another's header. A replacement adds no entry.
 */
function followTab() {
  const frame = window.frameElement;
  const follow = () => location.replace(frame.src);
  new MutationObserver(follow).observe(frame, { attributeFilter: ["src"] });
  // The `src` can also change while the frame is still loading, before there is an observer.
  const [wanted, shown] = [frame.src, location.href].map((address) => new URL(address).searchParams);
  if ([...wanted].some(([name, value]) => shown.get(name) !== value)) follow();
}

/** Return the address for a link, such that a copy of the link opens with Airflow's navigation around it. */
export const shareable = (address) => (host && isOurs(address) ? FRAME + address : address);

/** Go to an address of the page or of Airflow. The page hears of its own through `popstate`. */
export function go(address) {
  const samePage = address.split("?")[0] === location.pathname;
  if (!host) {
    if (!isOurs(address)) return location.assign(address);
    history.pushState(null, "", address);
  } else if (isOurs(address) && fillsHost()) {
    // Airflow copies the frame's address over its own history entry when the frame loads, so it needs a new entry.
    host.history.pushState(host.history.state, "");
    history.replaceState(null, "", address);
    window.frameElement.dispatchEvent(new host.Event("load"));
  } else if (isOurs(address) && samePage) {
    history.replaceState(null, "", address);
  } else {
    host.history.pushState({ idx: (host.history.state?.idx ?? 0) + 1 }, "", shareable(address));
    return host.dispatchEvent(new host.PopStateEvent("popstate", { state: host.history.state }));
  }
  dispatchEvent(new PopStateEvent("popstate"));
}
