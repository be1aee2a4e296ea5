// Starts Swagger UI. Its validator badge would call another host.
window.SwaggerUIBundle({ url: "openapi.json", dom_id: "#reference", deepLinking: true, validatorUrl: null });
