"""The shop's page, and a WebSocket that adds up an order."""

import base64
import hashlib
import http.server

from shop import total


class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def end_headers(self):
        if self.path == "/":
            self.send_header("Set-Cookie", "customer=ada; Path=/; HttpOnly; SameSite=Lax")
        super().end_headers()

    def do_GET(self):
        if self.path != "/till":
            return super().do_GET()
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode())
        self.end_headers()

        # One short message each way.
        _, size, *mask = self.rfile.read(6)
        order = bytes(byte ^ mask[i % 4] for i, byte in enumerate(self.rfile.read(size & 127))).decode()
        bill = f"{self.headers['Cookie']} owes {total(order.split())}".encode()
        self.wfile.write(bytes([0x81, len(bill)]) + bill)
        self.close_connection = True


server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler)
print("listening", flush=True)
server.serve_forever()
