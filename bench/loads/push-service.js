// A push service that accepts everything, after a delay that stands for the internet. A GET tells how many it has had.
import http from "node:http";

const ROUND_TRIP_MS = 20;
let accepted = 0;

const server = http.createServer((request, response) => {
  request.resume();
  if (request.method === "GET") return void response.end(String(accepted));
  accepted++;
  setTimeout(() => response.writeHead(201).end(), ROUND_TRIP_MS);
});
server.listen(Number(process.argv[2]), "127.0.0.1", () => console.log("listening"));
