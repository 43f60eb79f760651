// Whatever a user chose reaches the page through `textContent`, never as markup.
import { Refusal, call, policyPath, readPolicy, signIn } from "./api.js";
import { forgetTraffic, plotReturns, plotTraffic } from "./charts.js";

const REFRESH_MS = 1000;
const LISTED_VERSIONS = 50;

const $ = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const number = (value) => value?.toLocaleString("en", { maximumSignificantDigits: 4 }) ?? "";
const percent = (share) => `${number(100 * share)}%`;

let shown = null;
let latestRefresh = 0;

async function refresh() {
  const turn = ++latestRefresh;
  try {
    const { policies } = await call("GET", "policies");
    const named = (name) => policies.find((policy) => policy.name === name);
    const name = (named(location.hash.slice(1)) ?? named("default") ?? policies[0])?.name;
    const state = name && (await readPolicy(name));
    if (turn !== latestRefresh) return;
    showPolicies(policies, name);
    if (state) showPolicy(name, state);
    showTrouble(null);
  } catch (error) {
    showTrouble(error);
  }
}

function showTrouble(error) {
  $("sign-in").hidden = !error?.needsToken;
  $("policy").classList.toggle("stale", Boolean(error));
  if (error?.needsToken) $("policy").hidden = true;
  const cause = error instanceof Refusal ? error.message : `The server does not answer: ${error}`;
  alertIn("trouble", error && error.code !== "no_token" ? cause : "");
}

function alertIn(id, text) {
  Object.assign($(id), { textContent: text, hidden: !text });
}

// Rebuilding a list under the pointer would swallow a click, so it changes only when it differs.
function fill(id, children) {
  const markup = children.map((child) => child.outerHTML).join("");
  if ($(id).innerHTML !== markup) $(id).replaceChildren(...children);
}

function showPolicies(policies, current) {
  const link = ({ name }) =>
    element("a", { href: `#${name}`, textContent: name, ariaCurrent: name === current ? "page" : null });
  fill("policies", policies.map(link));
  $("empty").hidden = policies.length > 0;
  $("policy").hidden = policies.length === 0;
}

function showPolicy(name, { rollout, traffic, returns, drift, shadow }) {
  if (name !== shown?.name) forgetTraffic();
  shown = { name, rollout };
  const means = new Map(returns.versions.map((each) => [each.version, each]));
  showRollout(rollout, returns.verdict);
  showShadow(shadow);
  showDrift(drift);
  showVersions(rollout, means);
  plotReturns(returns.episodes, means, rollout.canary?.version);
  plotTraffic(traffic);
  $("rate").textContent = number(traffic.requests_per_second);
  $("latency").textContent = traffic.p99_ms === null ? "" : `p99 ${number(traffic.p99_ms)}`;
}

function showRollout({ active, held, canary, rollback_target }, verdict) {
  $("live").textContent = active ? `Version ${active}` : "None";
  $("hold").textContent = held ? "Held: pushes are stored but not served." : "Pushes go live.";
  $("canary").textContent = canary ? `Version ${canary.version} at ${percent(canary.share)}` : "None";
  $("verdict").textContent = verdict
    ? `${verdict.candidate_episodes} episodes against ${verdict.active_episodes}: ${verdict.outcome}.`
    : canary && "No rule: it runs until someone ends it.";
  $("rollback").disabled = !(canary || rollback_target);
  $("release").disabled = !held;
  $("promote").disabled = !canary;
}

function showShadow(shadow) {
  $("shadow").textContent = shadow ? `Version ${shadow.version}` : "None";
  $("difference").textContent =
    shadow &&
    `Its actions differ by ${number(shadow.mean_difference)} on average and ` +
      `${number(shadow.max_difference)} at most, over ${shadow.rows} rows; ${shadow.failed_rows} failed.`;
}

function showDrift(drift) {
  const drifting = drift?.drifting ?? [];
  const span = (range) => range.map(number).join(" to ");
  const item = ({ input, index, name, live, trained }) =>
    element("li", { textContent: `${name ?? `${input}[${index}]`}: ${span(live)}, trained on ${span(trained)}` });
  let summary = drifting.length ? `${drifting.length} out of range` : "In range";
  if (!drift?.range_known) summary = "Range unknown";
  else if (!drift.rows) summary = "No traffic";
  $("drift").textContent = summary;
  fill("drifting", drifting.slice(0, 8).map(item));
}

function showVersions({ versions, active, canary, shadow, labels }, means) {
  const roles = new Map([[shadow?.version, "shadow"], [canary?.version, "canary"], [active, "live"]]);
  const row = ({ version, status, created, run, step }) => {
    const role = roles.get(version) ?? status;
    const names = Object.keys(labels).filter((label) => labels[label] === version);
    const { episodes, mean_return } = means.get(version) ?? {};
    const pushed = new Date(created * 1000).toLocaleString();
    const cells = [version, role, names.join(", "), pushed, run, step, episodes, number(mean_return), ""];
    const line = element("tr", { className: role });
    line.append(...cells.map((textContent) => element("td", { textContent: textContent ?? "" })));
    if (version !== active) line.lastChild.append(element("button", { textContent: "Activate", value: version }));
    return line;
  };
  const isListed = (each, index) => index >= versions.length - LISTED_VERSIONS || roles.has(each.version);
  const listed = versions.filter(isListed);
  fill("versions", listed.toReversed().map(row));
  const older = versions.length - listed.length;
  $("older").textContent = older ? `${older} older versions: see "actline versions".` : "";
}

async function change(question, path) {
  const { name } = shown;
  if (!confirm(`${name}: ${question}`)) return;
  try {
    const { replicas } = await call("POST", policyPath(name, path));
    alertIn("refusal", replicas.unconfirmed.length ? `Not confirmed by ${replicas.unconfirmed.join(", ")}` : "");
  } catch (error) {
    alertIn("refusal", error.message);
  }
  await refresh();
}

const activate = (version) => change(`serve version ${version} to every robot?`, `weights/${version}/activate`);

$("rollback").onclick = () => {
  const { canary, rollback_target } = shown.rollout;
  if (canary) change(`withdraw the canary, version ${canary.version}, and hold?`, "rollback");
  else change(`go back to version ${rollback_target}, and hold?`, `weights/${rollback_target}/activate`);
};
$("release").onclick = () => change("end the hold? The newest push that it kept back goes live.", "release");
$("promote").onclick = () => activate(shown.rollout.canary.version);
$("versions").onclick = ({ target }) => target.matches("button") && activate(target.value);
$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn($("token").value);
  $("token").value = "";
  refresh();
};
addEventListener("hashchange", refresh);

while (true) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
