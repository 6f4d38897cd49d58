// The browser's own classes, taken before the app's scripts run. An app may give their names to things of its own, as
// MooTools does with `Request`. The bundler points each use of such a name at this file.
export const {
  AbortController,
  Blob,
  BroadcastChannel,
  Document,
  DOMException,
  DOMParser,
  Event,
  Headers,
  Map,
  MessageChannel,
  MessageEvent,
  ProgressEvent,
  ReadableStream,
  Request,
  Response,
  Set,
  TextDecoder,
  TextEncoder,
  URL,
} = globalThis;
