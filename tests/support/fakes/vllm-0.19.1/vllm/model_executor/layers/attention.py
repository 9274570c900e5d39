def build():
    return "attention"
