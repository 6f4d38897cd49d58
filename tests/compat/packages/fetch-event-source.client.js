import { fetchEventSource } from "@microsoft/fetch-event-source";

export function start(url, options) {
  fetchEventSource(url, {
    ...options,
    openWhenHidden: true,
    async onopen(response) {
      seen.push(`open ${response.status} ${response.headers.get("content-type")}`);
      if (!response.ok) throw new RangeError(await response.text());
    },
    onmessage: ({ event, data }) => data && event !== "tick" && seen.push(data),
    onclose: () => seen.push("close"),
    onerror(error) {
      if (error instanceof RangeError) throw error;
      seen.push("error");
    },
  }).catch((error) => seen.push(`gave up: ${error.message}`));
}
