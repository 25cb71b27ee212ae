from tests.serving.conftest import colour_run

__all__ = ["colour_run"]
