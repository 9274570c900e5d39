import json
from http.server import HTTPServer

from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.openai.api_server import Handler


class Renderer(Handler):
    def do_GET(self):
        self.reply("")

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        parts = request["messages"][-1]["content"] if "messages" in request else [{"text": request["prompt"]}]
        if self.server.fault == "cannot-render" and len(parts) > 1:
            return self.reply({"error": {"message": "Failed to apply the processor"}}, 500)
        unseen = "" if self.server.fault == "drops-media" else "<media>"
        return self.reply({"token_ids": list("".join(part.get("text", unseen) for part in parts).encode())})


class RenderSubcommand:
    @staticmethod
    def cmd(flags):
        server = HTTPServer((flags.host, flags.port), Renderer)
        server.fault = AsyncEngineArgs(flags).create_model_config().fault
        if server.fault == "no-render-server":
            raise KeyError("invalid tool call parser")
        server.serve_forever()
