"""Stands in for vLLM's server, and misbehaves on demand.

The model's config.json may hold `fake_fault` and `fake_task` (generate, base, transcription or embed).
The variable FAKE_FAULT overrides the first.
"""

import argparse
import base64
import json
import os
import signal
import sys
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

GARBAGE = {"bangs": "!" * 16, "loops": "Paris is " * 12, "empty": "", "wrong": "Lyon, I think."}
PAGES = {
    "generate": {"/v1/chat/completions": "chat", "/v1/completions": "complete", "/tokenize": "tokenize"},
    "transcription": {"/v1/audio/transcriptions": "transcribe"},
    "embed": {"/v1/embeddings": "embed"},
}
PAGES["base"] = PAGES["generate"]


def crash(exception):
    print('(EngineCore pid=7) Traceback (most recent call last):\n(EngineCore pid=7)   File "model.py", line 1, in f')
    print(f"(EngineCore pid=7) {exception}")
    print("(APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above.", flush=True)
    os._exit(1)


def heard(wav):
    return "Good morning." if len(wav.rstrip(b"\0")) < 50000 else "The weather is very nice today."


def seen(png):
    pixel = zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :], 4)[1:]
    return ["Red.", "Green.", "Blue."][pixel.index(max(pixel))]


class RefusalError(Exception):
    pass


class Handler(BaseHTTPRequestHandler):
    def reply(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def do_GET(self):
        server = self.server
        if server.fault == "500" or server.sick:
            self.reply("Internal Server Error", 500)
        elif self.path == "/v1/models":
            name = "another" if server.fault == "misnamed" else server.name
            self.reply({"data": [{"id": name, "max_model_len": server.length}]})
        else:
            self.reply("")

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        if (key := os.environ.get("VLLM_API_KEY")) and self.headers["Authorization"] != f"Bearer {key}":
            return self.reply({"error": "Unauthorized"}, 401)
        if not (page := PAGES[self.server.task].get(self.path)):
            return self.reply({"detail": "Not Found"}, 404)
        if self.server.fault == "stalls":
            threading.Event().wait()
        try:
            return getattr(self, page)(raw if page == "transcribe" else json.loads(raw))
        except RefusalError as refusal:
            return self.reply({"error": {"message": str(refusal)}}, 400)

    def batch(self, size):
        """Dies as Gemma's audio tower did, when clips of different lengths are in flight together."""
        if self.server.fault == "dies-on-mixed":
            self.server.in_flight.append(size)
            time.sleep(0.5)
            if len(set(self.server.in_flight)) > 1:
                crash("AttributeError: 'list' object has no attribute 'squeeze'")
            self.server.in_flight.remove(size)

    def words(self, request):
        if "messages" not in request:
            prompt = request["prompt"]
            return prompt.split() if isinstance(prompt, str) else [self.server.vocabulary[token] for token in prompt]
        if self.server.task == "base":
            raise RefusalError("default chat template is no longer allowed, so you must provide a chat template")
        content = request["messages"][-1]["content"]
        return ["<bos>", *(content if isinstance(content, str) else content[-1]["text"]).split()]

    def answer(self, request):
        words, fault = self.words(request), self.server.fault
        if len(words) + request.get("max_tokens", 16) > self.server.length:
            raise RefusalError(f"This model's maximum context length is {self.server.length} tokens.")
        if fault == "dies-on-long" and len(words) > 0.9 * self.server.length:
            crash("RuntimeError: CUDA error: an illegal memory access was encountered")
        if fault == "needs-bos" and words[0] != "<bos>":
            return GARBAGE["loops"]
        self.server.sick = fault == "sickens"
        return GARBAGE.get(fault, " Tokyo." if "Japan" in " ".join(words) else " Paris.")

    def chat(self, request):
        text, content = self.answer(request), request["messages"][-1]["content"]
        for part in [] if isinstance(content, str) else content[:-1]:
            if self.server.fault == "dies-on-media":
                crash("ValueError: Attempted to assign 64 multimodal tokens to 1088 placeholders")
            image = part["type"] == "image_url"
            data = base64.b64decode(
                part["image_url"]["url"].partition(",")[2] if image else part["input_audio"]["data"]
            )
            self.batch(len(data))
            text = "Grey." if self.server.fault == "blind" else seen(data) if image else heard(data)
        self.send(request, text, lambda piece: {"delta" if request.get("stream") else "message": {"content": piece}})

    def complete(self, request):
        logprobs = {"token_logprobs": [float("nan") if self.server.fault == "nan" else -0.1]}
        self.send(request, self.answer(request), lambda piece: {"text": piece, "logprobs": logprobs})

    def send(self, request, text, choice):
        usage = {"prompt_tokens": len(self.words(request)), "completion_tokens": len(text)}
        if not request.get("stream"):
            return self.reply({"choices": [choice(text)], "usage": usage})
        events = [*({"choices": [choice(letter)]} for letter in text), {"choices": [], "usage": usage}]
        end = "" if self.server.fault == "cuts-stream" else "data: [DONE]\n\n"
        return self.reply("".join(f"data: {json.dumps(event)}\n\n" for event in events) + end)

    def tokenize(self, request):
        words, vocabulary = self.words(request), self.server.vocabulary
        tokens = [zlib.crc32(word.encode()) for word in words]
        vocabulary.update(zip(tokens, words, strict=True))
        self.reply({"count": len(tokens), "tokens": tokens})

    def transcribe(self, raw):
        wav = raw[raw.index(b"RIFF") : raw.rindex(b"\r\n--")]
        self.batch(len(wav))
        self.reply({"text": GARBAGE.get(self.server.fault, heard(wav))})

    def embed(self, request):
        scale = float("nan") if self.server.fault == "nan" else 1
        vectors = [[scale * text.count(word) for word in ("France", "Paris", "cat")] for text in request["input"]]
        self.reply({"data": [{"embedding": vector} for vector in vectors]})


def model_folder(model):
    """Finds a Hub id as huggingface_hub does offline."""
    if Path(model).is_dir():
        return Path(model)
    cache = os.environ.get("HF_HUB_CACHE") or Path(os.environ.get("HF_HOME", "~/.cache/huggingface"), "hub")
    repository = Path(cache).expanduser() / f"models--{model.replace('/', '--')}"
    return repository / "snapshots" / (repository / "refs/main").read_text()


def main(argv):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--model", required=True)
    parser.add_argument("--served-model-name", nargs="+")
    parser.add_argument("--host", default="0.0.0.0")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--max-model-len", type=int, default=512)
    flags, _ = parser.parse_known_args(argv)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    print("fake:", json.dumps({"argv": argv, "uid": os.getuid()}), flush=True)
    config = json.loads((model_folder(flags.model) / "config.json").read_text())
    fault = os.environ.get("FAKE_FAULT") or config.get("fake_fault")
    if fault == "dies":
        crash("KeyError: 'layers.0.mlp.gate_up_proj.weight'")
    if fault == "disk-full":
        crash("OSError: [Errno 28] No space left on device")
    if fault == "hangs":
        threading.Event().wait()
    server = ThreadingHTTPServer((flags.host, flags.port), Handler)
    server.name, server.length = (flags.served_model_name or [flags.model])[0], flags.max_model_len
    server.fault, server.task = fault, config.get("fake_task", "generate")
    server.sick, server.in_flight, server.vocabulary = False, [], {}
    server.serve_forever()


if __name__ == "__main__":
    main(sys.argv[1:])
