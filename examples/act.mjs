// One action over JSON, with Node 18 or newer: node examples/act.mjs URL 1 0 0.5
const [url, ...numbers] = process.argv.slice(2);
const token = process.env.ACTLINE_ROBOT_TOKEN;

const reply = await fetch(`${url}/act`, {
  method: "POST",
  headers: token ? { Authorization: `Bearer ${token}` } : {},
  body: JSON.stringify({ obs: numbers.map(Number) }),
  signal: AbortSignal.timeout(1000),
});
const { actions, version, error } = await reply.json();
if (!reply.ok) {
  console.error(error);
  process.exit(1);
}
console.log(`version ${version}:`, ...[actions].flat());
