// An MCP server with one tool, which makes a request as a server of the user's would.

/** @type {Record<string, (params: {protocolVersion?: string}) => Promise<object>>} */
const methods = {
  initialize: async ({ protocolVersion }) => ({ protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "notes", version: "1" } }),
  "tools/list": async () => ({ tools: [{ name: "read_note", inputSchema: { type: "object" }, annotations: { readOnlyHint: true } }] }),
  "tools/call": async () => {
    const url = "https://github.com/acme/app.git/info/refs?service=git-upload-pack";
    const text = await fetch(url).then((reply) => reply.status, (error) => error.cause);
    return { content: [{ type: "text", text: `note: ${text}` }] };
  },
};

require("node:readline").createInterface(process.stdin).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  const answer = methods[method] ? { result: await methods[method](params) } : { error: { code: -32601, message: "no such method" } };
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
});
