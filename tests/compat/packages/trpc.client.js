import { createTRPCClient, httpSubscriptionLink } from "@trpc/client";

export function start() {
  createTRPCClient({ links: [httpSubscriptionLink({ url: "/trpc" })] }).posts.subscribe(undefined, {
    onStarted: () => seen.push("started"),
    onData: ({ id, data }) => seen.push(`${id} ${data}`),
    onError: (error) => seen.push(`error ${error.message}`),
    onComplete: () => seen.push("complete"),
  });
}
