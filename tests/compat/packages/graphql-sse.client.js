import { createClient } from "graphql-sse";

export function start(singleConnection, name) {
  createClient({ url: "/graphql", singleConnection }).subscribe(
    { query: "subscription ($name: String!) { greeting(name: $name) }", variables: { name } },
    {
      next: ({ data }) => seen.push(data.greeting),
      error: (error) => seen.push(`error ${error.message}`),
      complete: () => seen.push("complete"),
    },
  );
}
