// Relays each connection to a target.
// usage: relay.js PORT TARGET_ADDRESS TARGET_PORT single|passed|shared
// passed: a cluster whose primary accepts, and sends each connection to a worker.
// shared: a cluster whose workers are sent the listener.
"use strict";

const { execFileSync } = require("child_process");
const cluster = require("cluster");
const net = require("net");

const [port, host, target, mode] = process.argv.slice(2);
const WORKERS = 2;

function relay(client) {
  const origin = net.connect({ host, port: target, allowHalfOpen: true });
  client.pipe(origin).pipe(client);
  // A child must neither take the connections nor keep them open.
  execFileSync("/bin/true");
}

// By exit(), so that the shim writes its report.
if (mode === "single") process.on("SIGTERM", () => process.exit());

if (mode === "single" || cluster.isWorker) {
  net.createServer({ allowHalfOpen: true }, relay).listen(Number(port), () => {
    if (mode === "single") console.log("listening");
  });
} else {
  let listening = 0;
  cluster.schedulingPolicy = mode === "passed" ? cluster.SCHED_RR : cluster.SCHED_NONE;
  cluster.on("listening", () => ++listening === WORKERS && console.log("listening"));
  cluster.on("exit", () => process.exit(1));
  for (let i = 0; i < WORKERS; i++) cluster.fork();
}
