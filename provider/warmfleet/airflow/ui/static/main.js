// Chooses the view for the address, and shows it or what keeps it from being read.

import { BASE, currentQuery, pageAddress } from "./addresses.js";
import { h, render } from "./dom.js";
import { followHost, followTheme, host } from "./host.js";
import { keepFresh } from "./live.js";
import { link, notice, placeholder } from "./parts/basics.js";
import { fleetView } from "./views/fleet.js";
import { historyView } from "./views/history.js";
import { jobView } from "./views/job.js";
import { jobsView } from "./views/jobs.js";
import { overviewView } from "./views/overview.js";
import { runView } from "./views/run.js";
import { usageView } from "./views/usage.js";

const ROUTES = [
  [/^\/jobs\/(\d+)$/, jobView],
  [/^\/jobs$/, jobsView],
  [/^\/fleets\/([^/]+)$/, fleetView],
  [/^\/history$/, historyView],
  [/^\/run$/, runView],
  [/^\/usage$/, usageView],
  [/^/, overviewView],
];

const main = document.body.appendChild(document.createElement("main"));
main.tabIndex = -1;
let leaving = new AbortController();
let shownPath, shownPage;

function open() {
  leaving.abort();
  leaving = new AbortController();
  const path = location.pathname.slice(BASE.length);
  const [pattern, makeView] = ROUTES.find(([each]) => each.test(path));
  const view = makeView(currentQuery(), pattern.exec(path)[1]);
  // A new filter or tab leaves the old content, and the focus, until there is something to put there.
  if (path !== shownPath) {
    render(main, h("p.loading", { role: "status" }, "Loading…"));
    if (shownPath) main.focus();
    scrollTo(0, 0);
  }
  const page = currentQuery().before;
  let turned = path === shownPath && page !== shownPage;
  [shownPath, shownPage] = [path, page];
  main.setAttribute("aria-busy", "true");
  const state = {};
  keepFresh(view, leaving.signal, (news) => {
    const { data, error } = Object.assign(state, news);
    const passing = error && (!error.status || error.status >= 500);
    render(main, error && trouble(error, data && passing), data && (!error || passing) && view.draw(data));
    main.removeAttribute("aria-busy");
    if (turned && !document.activeElement.matches("input, select")) main.focus();
    if (turned) scrollTo(0, 0);
    turned = false;
  });
}

function trouble(error, aboveOldData) {
  if (error.code === "unauthenticated") {
    // Airflow sends a page that is loaded without a login to its login form, and back afterwards.
    const onclick = () => (host ?? window).history.go(0);
    return placeholder("Your login has expired", h("button.primary", { onclick }, "Log in"));
  }
  const back = h("p", link(pageAddress("/"), "See all fleets"));
  if (error.status >= 400 && error.status < 500) {
    const title = { 403: "Not allowed", 404: "Not found" }[error.status] ?? "This address is not valid";
    return placeholder(title, h("p", error.message), back);
  }
  const title = error.code === "unavailable" ? "Controller unreachable" : "Cannot refresh";
  const retry = aboveOldData ? "This is the last known state. The page keeps trying." : "The page keeps trying.";
  return [notice("bad", title, error.message, " ", retry), !aboveOldData && back];
}

followTheme();
followHost();
addEventListener("popstate", open);
open();
