from types import SimpleNamespace


class Info:
    def __init__(self, config):
        self.config = config

    def get_supported_mm_limits(self):
        return dict.fromkeys(self.config.takes)

    def get_hf_processor(self):
        if self.config.fault == "no-processor":
            raise ImportError("Package `num2words` is required to run this processor.")


MULTIMODAL_REGISTRY = SimpleNamespace(create_processor=lambda config: SimpleNamespace(info=Info(config)))
