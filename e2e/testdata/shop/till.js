const till = new WebSocket(location.origin.replace("http", "ws") + "/till");
till.onopen = () => till.send("tea tea cake");
till.onmessage = (bill) => (document.body.textContent = bill.data);
till.onerror = () => (document.body.textContent = "the till is closed");
