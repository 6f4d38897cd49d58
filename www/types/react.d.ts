import type { BridgeError, Connection, ConnectionState, Message } from "./index.js";

/** Listens to a channel while the component is mounted, or to none if it is null. `error` says why it was refused. */
export function useChannel(
  connection: Connection,
  channel: string | null | undefined,
  listener: (message: Message) => void,
): { error: BridgeError | undefined };

/** The connection's state. The component renders again when that changes. */
export function useConnectionState(connection: Connection): ConnectionState;
