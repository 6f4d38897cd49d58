/**
 * Breaks a TCP connection with a reset, as a failing network does.
 *
 * A socket that is already ending is closed plainly. Node cannot reset it: it would leave the socket open, and then
 * wait for it without end when the process exits.
 * @param {import("node:net").Socket | null} socket
 */
export function reset(socket) {
  if (socket?.writableEnded) socket.destroy();
  // oxlint-disable-next-line no-restricted-properties
  else socket?.resetAndDestroy();
}
