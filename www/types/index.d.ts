// oxlint-disable-next-line typescript/triple-slash-reference -- it declares globals, and is no module
/// <reference path="../src/page/tabwire.d.ts" />

export type Api = Tabwire.Api;
export type BridgeError = Tabwire.BridgeError;
export type Config = Tabwire.Config;
export type Connection = Tabwire.Connection;
export type ConnectionState = Tabwire.ConnectionState;
export type ConnectOptions = Tabwire.ConnectOptions;
export type Message = Tabwire.Message;
export type Status = Tabwire.Status;

export interface RegisterOptions {
  /** The worker's URL; `/sw.js` by default. With `false`, nothing is registered and streams are left alone. */
  worker?: string | false;
  /** The worker's scope; its folder by default. */
  scope?: string;
  /** How long, in milliseconds, a first visit's streams wait for the worker. The default is 3000. */
  hold?: number;
  /** Carries pusher-js on the link. */
  pusher?: boolean;
}

/**
 * Does what the page script does, and gives the global `tabwire`. Call it before any stream is opened. A second call
 * registers nothing more, and on a server it does nothing.
 */
export function register(options?: RegisterOptions): Api;

/** Opens a stream to a bridge's app, such as `/app/KEY`. On a server it opens nothing, and stays `connecting`. */
export function connect(appUrl: string | URL, options?: ConnectOptions): Connection;
