module github.com/llm-sandbox/llm-sandbox

go 1.26.6
