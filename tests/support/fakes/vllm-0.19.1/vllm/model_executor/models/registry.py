def get_supported_archs():
    names = ("Llama", "Qwen3", "Gemma3"), ("Gemma3", "Gemma3n", "Gemma4", "Idefics3", "Whisper")
    return [f"{name}ForCausalLM" for name in names[0]] + [f"{name}ForConditionalGeneration" for name in names[1]]
