"""The pages about pictures: a run's report, an audit and explanations."""
