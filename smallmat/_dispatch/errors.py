"""Errors about a call's arguments. They are raised without the function's name, which the dispatcher adds."""


class ArgumentError(ValueError):
    pass


class ArgumentTypeError(TypeError):
    pass
