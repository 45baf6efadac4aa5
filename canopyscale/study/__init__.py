"""Settings, plan, run and status: the only code that knows the order of stages."""
