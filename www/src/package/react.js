// `tabwire/react`: hooks over a connection from `connect()`.
import { useCallback, useEffect, useInsertionEffect, useRef, useState, useSyncExternalStore } from "react";

/** @type {typeof import("../../types/react.js").useChannel} */
export const useChannel = (connection, channel, listener) => {
  // A new function on each render must not cost a new subscription.
  const latest = useRef(listener);
  useInsertionEffect(() => {
    latest.current = listener;
  });
  const [error, setError] = useState(/** @type {Tabwire.BridgeError | undefined} */ (undefined));

  useEffect(() => {
    if (!channel) return undefined;
    const unmounted = new AbortController();
    const { signal } = unmounted;
    connection
      .subscribe(channel, (message) => latest.current(message), { signal })
      .catch((refusal) => signal.aborted || setError(refusal));
    return () => {
      unmounted.abort();
      setError(undefined);
    };
  }, [connection, channel]);
  return { error };
};

/** @type {typeof import("../../types/react.js").useConnectionState} */
export const useConnectionState = (connection) => {
  const watch = useCallback(
    (/** @type {() => void} */ onChange) => {
      connection.addEventListener("statechange", onChange);
      return () => connection.removeEventListener("statechange", onChange);
    },
    [connection],
  );
  return useSyncExternalStore(
    watch,
    () => connection.state,
    () => "connecting",
  );
};
