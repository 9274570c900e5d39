def init_distributed_environment(*_):
    pass


initialize_model_parallel = init_distributed_environment
