// Paths are relative, so the page also works under a proxy's prefix.

export class Refusal extends Error {
  constructor(status, { error, code }) {
    super(error);
    this.code = code;
    this.needsToken = status === 401 || code === "forbidden";
  }
}

export function signIn(token) {
  sessionStorage.setItem("actline-token", token.trim());
}

export async function call(method, path) {
  const token = sessionStorage.getItem("actline-token");
  const headers = { "Actline-Actor": "the page" };
  if (token) headers.Authorization = `Bearer ${token}`;
  const signal = AbortSignal.timeout(method === "GET" ? 5000 : 60000);
  const reply = await fetch(path, { method, headers, signal });
  const body = await reply.json();
  if (!reply.ok) throw new Refusal(reply.status, body);
  return body;
}

export const policyPath = (name, path) => `policies/${encodeURIComponent(name)}/${path}`;

export async function readPolicy(name) {
  const get = (path) => call("GET", policyPath(name, path));
  const rollout = await get("weights");
  const [traffic, returns, drift, shadow] = await Promise.all([
    get("traffic"),
    get("returns"),
    rollout.active && get("drift").catch(() => null), // A damaged version must not hide the buttons.
    rollout.shadow && get("shadow"),
  ]);
  return { rollout, traffic, returns, drift, shadow };
}
