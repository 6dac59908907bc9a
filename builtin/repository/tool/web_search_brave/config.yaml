api_key: null
# The tool's grants name this host. To change it, run: demiurge package upgrade web_search_brave --option base_url=URL
base_url: https://api.search.brave.com/res/v1/web/search
timeout_seconds: 30
