"""The agent that runs scripts on a TPU VM. docs/agent.md describes it and its protocol."""
