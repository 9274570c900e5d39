"""The one account of the registries that ask for credentials."""

import base64

PASSWORD = "planted:registry-password"
BASIC = base64.b64encode(f"ci:{PASSWORD}".encode()).decode()
HTPASSWD = "ci:$2b$04$2CsvCPhKOE/Nq9x9Sw593umdldh9eCO2gvZXBU59DN/0lK/IGebGa"
