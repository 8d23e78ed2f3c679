from tests.suites.in_process import one_thread, references_in_this_process  # noqa: F401
