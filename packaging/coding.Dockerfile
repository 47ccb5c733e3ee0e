# The default image with compilers for C and C++, and Node.js. docs/image.md says how to build and use it.
FROM llm-sandbox-runtime:latest

RUN apt-get update -qq \
    && apt-get install -y -qq build-essential pkgconf python3-dev nodejs npm \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*
