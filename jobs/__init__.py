"""Options, target lookup and results: what each action does, whoever asks for it."""
