"""Keeps the requests of agent frameworks within a manager's budget.

`langchain`, `openai_agents` and `pydantic_ai` each need their framework. They change only what is sent to the model,
never the framework's own history.
"""
