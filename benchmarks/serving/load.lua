-- wrk script. Arguments: a file with the whole request, and a file for each distinct reply.
local message, replies
local seen = {}

function init(args)
  message = io.open(args[1], "rb"):read("*a")
  replies = io.open(args[2], "wb")
end

function request()
  return message
end

function response(status, headers, body)
  if status == 200 and not seen[body] then
    seen[body] = true
    replies:write(#body, "\n", body)
    replies:flush()
  end
end

function done(summary, latency)
  local e = summary.errors
  io.write(string.format(
    '{"rate": %f, "p50": %d, "p99": %d, "failed": %d}\n',
    (summary.requests - e.status) / summary.duration * 1e6,
    latency:percentile(50), latency:percentile(99),
    e.connect + e.read + e.write + e.status + e.timeout))
end
